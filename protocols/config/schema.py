"""The settings that every experiment has, each with its default and its help text, defined once.

The experiment file, the command's options, the Python API and the reference page all come from
here, and from `data_settings`, `emulation.settings` and `privacy.settings`. A strategy or topology
declares its own settings beside its code, and `node.settings` joins them all.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, cast

from pydantic import BeforeValidator, PrivateAttr, field_validator, model_validator

from fedrig.protocols.config.columns import MAP_KEYS
from fedrig.protocols.config.data_settings import DataSettings, Widths
from fedrig.protocols.config.frozen import FrozenFile
from fedrig.protocols.config.section import FileOrName, Names, Section, _listed, setting
from fedrig.protocols.emulation.profiles import Device, completed
from fedrig.protocols.emulation.settings import TimeSettings
from fedrig.protocols.privacy.settings import PrivacySettings

MAX_EDGES = 10_000
FEW_EDGES = (
    32  # up to here, each has a process of about 100 MB, and a model file in the run's folder
)
MAX_FOGS = 100
OWN_DATA = "own"  # the value of `data` when every edge brings its own table
MAX_SYNTHETIC_ROWS = 10_000_000
MODELS = ("logistic", "mlp", "gru", "lstm", "cnn")
LOSSES = ("auto", "mae", "huber")
PIPELINE_KEYS = ("compress", "compress_down")
# The settings that may name the user's code:
CODE_KEYS = ("model", "strategy", "topology", "loss", *PIPELINE_KEYS)
ATTACK_KEYS = ("flip_signs", "scale_updates", "send_noise")
INIT_FILE = "init.npz"
METRICS = (
    "accuracy",
    "precision",
    "recall",
    "f1",
    "auc",
    "loss",
    "balanced_accuracy",
    "specificity",
    "auprc",
    "brier",
    "rmse",
    "mae",
    "r2",
    "c_index",
)


class Leg(Section):
    """One kind of link. Whatever is left out comes from the profile."""

    delay_ms: float | None = setting(None, "One-way delay.", ge=0, le=60_000)
    jitter_ms: float | None = setting(None, "The delay varies by up to this.", ge=0, le=60_000)
    mbps: float | None = setting(None, "Bandwidth both ways, in Mb/s.", gt=0)
    up_mbps: float | None = setting(None, "Bandwidth towards the cloud, if it differs.", gt=0)
    down_mbps: float | None = setting(None, "Bandwidth towards the edges, if it differs.", gt=0)


class Links(Section):
    """The emulated network: a profile, and any changes to each kind of link."""

    profile: Literal["none", "wifi", "4g", "5g"] = setting("none", "The numbers to start from.")
    sensor: Leg = setting(
        Leg.model_construct(), "From a patient's sensor to its edge, in `latency`."
    )
    edge_fog: Leg = setting(Leg.model_construct(), "An edge's first hop, also towards the cloud.")
    edge_edge: Leg = setting(Leg.model_construct(), "Between the edges of a mesh.")
    fog_fog: Leg = setting(Leg.model_construct(), "Between fogs.")
    cloud: Leg = setting(Leg.model_construct(), "The wide-area leg to the cloud.")


class SyntheticOptions(Section):
    """The keys under `synthetic`: the rows that augmentation makes."""

    rows: int | None = setting(
        None,
        "Rows to make, over all edges. Default: as many as there are.",
        ge=1,
        le=MAX_SYNTHETIC_ROWS,
    )
    balance: bool = setting(True, "Make rows of an edge's smallest classes first.")
    alone: bool = setting(False, "Train on the made rows only.")
    pooled: bool = setting(
        False, "One GAN, at the cloud, sees every edge's rows, as in the GFL paper's experiment."
    )
    steps: int | None = setting(
        None,
        "Most training steps of a GAN. Default: 3,000, or twice that from 2,000 rows on.",
        ge=1,
        le=10**6,
    )


class Fault(Section):
    """A fault to stage on purpose. Written as a table, or as text: "kill edge-1 in round 3"."""

    do: Literal["kill", "freeze", "slow", "cut"] = setting(
        ...,
        "kill ends the node's process. freeze stops it, heartbeats included. slow delays its work. "
        "cut disconnects it from the other nodes, but not from the coordinator.",
    )
    node: str = setting(..., "The name of the node, such as edge-1.")
    round: int = setting(..., "The round in which it happens.", ge=1)
    phase: Literal[
        "start", "training", "exchange", "aggregation", "keys", "shares", "masking", "unmasking"
    ] = setting(
        "start",
        "The point in that round at which it happens. The last four are just before an edge's "
        "messages in secure aggregation.",
    )
    seconds: float | None = setting(
        None, "How long. Default: slow 5; the others for good.", gt=0, le=1e6
    )

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        when = r"in (?:(?P<phase>\w+) of )?round (?P<round>\d+)"
        form = rf"(?P<do>\w+) (?P<node>\S+) {when}(?: for (?P<seconds>[\d.]+) ?s)?"
        if not (match := re.fullmatch(form, " ".join(value.split()))):
            raise ValueError(
                'Write it like "kill edge-1 in round 3" or "slow edge-0 in round 2 for 5 s"'
            )
        return {key: text for key, text in match.groupdict().items() if text}


class Experiment(TimeSettings, PrivacySettings, DataSettings):
    """The settings of one run. One whose default is None is worked out from the others."""

    topology: str = setting("star", "A built-in topology, or FILE.py:NAME.")
    edges: int | None = setting(
        None, "Number of edge nodes. Default: one per site, or 4.", ge=1, le=MAX_EDGES
    )
    fogs: int = setting(2, "Number of fog nodes, in a topology that has them.", ge=1, le=MAX_FOGS)
    fraction: float = setting(1.0, "Share of the edges that train in each round.", gt=0, le=1)

    model: str = setting(
        "mlp",
        f"{', '.join(MODELS)}, or FILE.py:FUNCTION. For series and images the default is cnn.",
    )
    init: Annotated[str, FileOrName(("",), INIT_FILE, 8 * 1024**3)] = setting(
        "", "A finished run, whose model and scaling this one starts from."
    )
    loss: str = setting(
        "auto", "What training lowers: the task's own loss, mae or huber, or FILE.py:FUNCTION."
    )
    hidden: Widths | None = setting(
        None,
        "Layer widths of a built-in model, such as 64,32. A cnn's first is its filters, and for "
        "series and images all but its last are.",
    )
    dropout: float | None = setting(None, "Dropout rate of a built-in model.", ge=0, lt=1)
    batch_norm: bool = setting(False, "BatchNorm after each hidden layer of a built-in model.")
    one_step: bool = setting(
        False,
        "By default a gru or lstm treats each input of a table as a time step. With this, it "
        "reads them all in a single step.",
    )
    pooling: Literal["flatten", "mean", "weighted", "learned"] | None = setting(
        None,
        "After a cnn's convolution: keep every position, take their mean, or pool them by weights "
        "that are equal until PSO searches them, or that are trained. Default: weighted with "
        "client PSO, mean along time, else flatten.",
    )
    strategy: str = setting("fedavg", "A built-in strategy, or FILE.py:NAME.")
    weighting: Literal["rows", "equal"] = setting(
        "rows", "How edges count in a mean. The GFL paper's Algorithm 3 is equal."
    )
    finetune_epochs: int = setting(
        0,
        "After the last round, each edge trains so many epochs more, for its personalised model.",
        ge=0,
        le=10_000,
    )
    compress: str = setting(
        "none", "How updates are compressed: float16, int8, topk, or FILE.py:NAME."
    )
    compress_down: str = setting("none", "The same for the model on its way to the edges.")
    topk_share: float = setting(0.01, "Share of the weights that topk sends.", gt=0, le=1)
    consensus_step: float | None = setting(
        None,
        "In a compressed mesh, the part of the usual move towards the neighbours that an edge "
        "makes. Default: 1, or less with a stage that loses much.",
        gt=0,
        le=1,
    )
    flip_signs: Names = setting([], "Edges that send the opposite of their change, such as 0,1.")
    scale_updates: Names = setting([], "Edges that send their change many times over.")
    send_noise: Names = setting([], "Edges that send Gaussian noise in place of their change.")
    attack_scale: float | None = setting(
        None,
        "The size of such an edge's change, over that of its honest one. Default: 1 for "
        "flip_signs, else 10.",
        gt=0,
        le=1e12,
    )
    augment: Literal["none", "gan", "oversample"] = setting(
        "none", "Make more training rows on each edge: by its own GAN, or by repeating rows."
    )
    synthetic: SyntheticOptions = setting(
        SyntheticOptions.model_construct(), "The rows that augmentation makes."
    )
    rounds: int = setting(20, "Number of global rounds.", ge=1, le=1_000_000)
    epochs: int = setting(2, "Passes over an edge's rows in each round.", ge=1, le=10_000)
    local_steps: int | None = setting(
        None,
        "So many training steps on every edge in each round, in place of epochs.",
        ge=1,
        le=10**6,
    )
    evaluate_every: int = setting(
        1, "Score the model only after every so many rounds, and after the last.", ge=1
    )
    early_stop: int | None = setting(
        None,
        "Stop after so many rounds without a lower validation loss, and keep the best "
        "round's model.",
        ge=1,
    )
    batch_size: int = setting(32, "Rows in each training step.", ge=1)
    optimizer: Literal["sgd", "adam"] | None = setting(
        None, "The edges' optimiser, fresh each round. Default: adam for gru, lstm, cnn, else sgd."
    )
    learning_rate: float | None = setting(
        None, "Default: 0.05 for sgd, 0.005 for adam.", gt=0, le=1e6
    )
    lr_decay: float = setting(
        1.0, "The learning rate is multiplied by this after each round.", gt=0, le=1
    )
    momentum: float = setting(0.0, "Of sgd on the edges. It starts afresh each round.", ge=0, lt=1)
    weight_decay: float = setting(
        0.0, "Each step also shrinks the weights, by this times the learning rate.", ge=0, le=1e3
    )
    options: dict[str, bool | int | float | str] = setting(
        {}, "Free keys for your own strategy or topology."
    )

    links: Links = setting(Links.model_construct(), "Emulated links: none, wifi, 4g or 5g.")
    devices: dict[str, str | Device] = setting(
        {},
        "The edges' device (raspberry-pi-4, jetson-nano, mini-pc, cloud-vm, or a file from `fedrig "
        "calibrate`), none, or ROLE=DEVICE pairs. Default: Raspberry Pi edges, Jetson fogs and a "
        "cloud VM.",
    )
    faults: Annotated[list[Fault], BeforeValidator(_listed)] = setting(
        [], 'Faults to stage, such as "kill edge-1 in round 3".'
    )
    edge_models: bool | None = setting(
        None,
        f"Save each edge's personalised model, and its confusion matrices. Default: only with up "
        f"to {FEW_EDGES} edges.",
    )
    threads: int = setting(1, "Threads that each node computes on.", ge=1, le=256)
    seed: int = setting(0, "Decides the split, the first weights and every draw.", ge=0, lt=2**63)

    conventions: int = setting(
        2,
        "With 1, a table is read and split, the positive class is chosen and a model starts "
        "as in the first release. Its stored runs imply this.",
        ge=1,
        le=2,
    )

    _files: dict[str, FrozenFile] = PrivateAttr({})

    @property
    def files(self) -> Mapping[str, FrozenFile]:
        """The frozen contents of the user's code and graph, by the key that names each file."""
        return self._files

    def with_files(self, files: Mapping[str, FrozenFile]) -> Self:
        """The same settings, in which these keys name these files. They replace any it had."""
        paths = {key: str(file.path) for key, file in files.items()}
        for key in paths.keys() & CODE_KEYS:
            paths[key] += f":{getattr(self, key).rpartition(':')[2]}"
        settings = self.model_copy(update=paths)
        settings._files = dict(files)
        return settings

    @property
    def saves_edge_models(self) -> bool:
        """`edge_models`, or its default. The first release saved them for any number of edges."""
        if self.edge_models is None:
            return (self.edges or 0) <= FEW_EDGES or self.conventions == 1
        return self.edge_models

    @property
    def is_compressed(self) -> bool:
        """Whether updates or models pass through a pipeline."""
        return self.compress != "none" or self.compress_down != "none"

    @property
    def has_pooled_gan(self) -> bool:
        """Whether one GAN, at the cloud, is trained on every edge's rows."""
        return self.augment == "gan" and self.synthetic.pooled

    @field_validator("links", "devices", mode="before")
    @classmethod
    def _from_shorthand(cls, value: object, info: Any) -> object:
        value = expand_shorthand(info.field_name, value)
        is_of_devices = info.field_name == "devices" and isinstance(value, Mapping)
        return completed(cast(Mapping[str, object], value)) if is_of_devices else value


def expand_shorthand(key: str, value: object) -> object:
    """`links = "4g"`, `devices = "jetson-nano"` and `labels = "1=no,2=yes"` stand for tables."""
    if not isinstance(value, str):
        return value
    if key == "links":
        return {"profile": value}
    if key != "devices" and key not in MAP_KEYS:
        return value
    if "=" in value:
        pairs = (pair.partition("=") for pair in value.split(","))
        return {role.strip(): device.strip() for role, _, device in pairs}
    if key != "devices":
        return value
    return dict.fromkeys(("edge", "fog", "cloud") if value == "none" else ("edge",), value)
