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

    delay_ms: float | None = setting(
        None, "The link's one-way delay, in milliseconds.", ge=0, le=60_000
    )
    jitter_ms: float | None = setting(
        None,
        "The most by which the link's delay varies either way, in milliseconds.",
        ge=0,
        le=60_000,
    )
    mbps: float | None = setting(None, "The link's bandwidth in both directions, in Mb/s.", gt=0)
    up_mbps: float | None = setting(
        None, "The link's bandwidth towards the cloud, in Mb/s, if the two directions differ.", gt=0
    )
    down_mbps: float | None = setting(
        None, "The link's bandwidth towards the edges, in Mb/s, if the two directions differ.", gt=0
    )


class Links(Section):
    """The emulated network: a profile, and any changes to each kind of link."""

    profile: Literal["none", "wifi", "4g", "5g"] = setting(
        "none",
        "The kind of network to emulate. The other keys under `links` change single values of it.",
    )
    sensor: Leg = setting(
        Leg.model_construct(),
        "The link from a patient's sensor to its edge. Only `fedrig latency` uses it.",
    )
    edge_fog: Leg = setting(
        Leg.model_construct(), "An edge's access link: its first hop towards a fog or the cloud."
    )
    edge_edge: Leg = setting(Leg.model_construct(), "The links between the edges of a mesh.")
    fog_fog: Leg = setting(Leg.model_construct(), "The links between fogs.")
    cloud: Leg = setting(Leg.model_construct(), "The wide-area link to the cloud.")


class SyntheticOptions(Section):
    """The keys under `synthetic`: the rows that augmentation makes."""

    rows: int | None = setting(
        None,
        "With --augment, how many rows to add, over all edges. Default: as many as there are real "
        "ones.",
        ge=1,
        le=MAX_SYNTHETIC_ROWS,
    )
    balance: bool = setting(True, "With --augment, add rows to each edge's smallest classes first.")
    alone: bool = setting(
        False, "With --augment, train only on the added rows, and not on the real ones."
    )
    pooled: bool = setting(
        False,
        "With --augment gan, train one GAN at the cloud on all edges' rows, as the GFL paper's "
        "experiment does. The rows then leave the edges.",
    )
    steps: int | None = setting(
        None,
        "The most steps for which a GAN is trained. Default: 3,000, or 6,000 for 2,000 rows or "
        "more.",
        ge=1,
        le=10**6,
    )


class Fault(Section):
    """A fault to inject on purpose. Written as a table, or as text: "kill edge-1 in round 3"."""

    do: Literal["kill", "freeze", "slow", "cut"] = setting(
        ...,
        "What the fault does. kill ends the node's process. freeze suspends it, so that even its "
        "heartbeats stop. slow delays its work. cut disconnects it from the other nodes, but not "
        "from the coordinator.",
    )
    node: str = setting(..., "The node that has the fault, such as edge-1.")
    round: int = setting(..., "The round in which the fault happens.", ge=1)
    phase: Literal[
        "start", "training", "exchange", "aggregation", "keys", "shares", "masking", "unmasking"
    ] = setting(
        "start",
        "The point in the round at which the fault happens. keys, shares, masking and unmasking "
        "are just before an edge sends that message of secure aggregation.",
    )
    seconds: float | None = setting(
        None,
        "How many seconds the fault lasts. Default: 5 for slow, and else the rest of the run.",
        gt=0,
        le=1e6,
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
        None,
        "The number of edges: the nodes that hold data and train. Default: one for each site, or "
        "4.",
        ge=1,
        le=MAX_EDGES,
    )
    fogs: int = setting(
        2,
        "The number of fogs, with --topology fog. A fog aggregates the updates of the edges near "
        "it.",
        ge=1,
        le=MAX_FOGS,
    )
    fraction: float = setting(
        1.0, "The fraction of the edges that train in each round.", gt=0, le=1
    )

    model: str = setting(
        "mlp",
        f"The model to train: {', '.join(MODELS)}, or FILE.py:FUNCTION. "
        "Default: mlp, or cnn for series and images.",
    )
    init: Annotated[str, FileOrName(("",), INIT_FILE, 8 * 1024**3)] = setting(
        "",
        "Start from the model of this finished run, and keep its scaling. Give the run's folder.",
    )
    loss: str = setting(
        "auto",
        "The loss to train by: auto, mae, huber or FILE.py:FUNCTION. auto is the task's usual "
        "loss, and mae and huber are for regression.",
    )
    hidden: Widths | None = setting(
        None,
        "The widths of a built-in model's hidden layers, such as 64,32. In a cnn for a table, the "
        "first is the number of filters. In a cnn for series or images, all but the last are. "
        "Default: 32, but a cnn has 8,8 for a table, 32,64,64 for series and 16,32,64 for images.",
    )
    dropout: float | None = setting(
        None,
        "The dropout rate of a built-in model. Default: 0.2 in a cnn for a table, else none.",
        ge=0,
        lt=1,
    )
    batch_norm: bool = setting(
        False, "Add a BatchNorm layer after each hidden layer of a built-in model."
    )
    one_step: bool = setting(
        False,
        "Have a gru or lstm read a table's whole row in one time step. Otherwise it treats each "
        "input as a time step of its own.",
    )
    pooling: Literal["flatten", "mean", "weighted", "learned"] | None = setting(
        None,
        "How a cnn reduces its convolutions' output. flatten keeps every position, and mean "
        "averages them. weighted averages them with weights that are equal unless PSO searches "
        "them, and learned trains those weights. Default: weighted with pso-client or pso-dual, "
        "mean for series, else flatten.",
    )
    strategy: str = setting("fedavg", "A built-in strategy, or FILE.py:NAME.")
    weighting: Literal["rows", "equal"] = setting(
        "rows",
        "How much each edge counts when updates are averaged: by its number of training rows, or "
        "equally, as in the GFL paper's Algorithm 3.",
    )
    finetune_epochs: int = setting(
        0,
        "After the last round, have each edge personalise the model by training it for this many "
        "epochs.",
        ge=0,
        le=10_000,
    )
    compress: str = setting(
        "none", "Compress the edges' updates: float16, int8, topk or FILE.py:NAME."
    )
    compress_down: str = setting(
        "none", "Compress the model that is sent to the edges: float16, int8, topk or FILE.py:NAME."
    )
    topk_share: float = setting(
        0.01,
        "With topk compression, the fraction of the weights' changes that is sent. The largest are "
        "chosen.",
        gt=0,
        le=1,
    )
    consensus_step: float | None = setting(
        None,
        "In a mesh with --compress, how far an edge moves its model towards its neighbours', as a "
        "fraction of the usual step. Default: 1, or less if the compression loses much.",
        gt=0,
        le=1,
    )
    flip_signs: Names = setting(
        [],
        "Simulate an attack: these edges send the opposite of their change to the model. Give "
        "their numbers, such as 0,1.",
    )
    scale_updates: Names = setting(
        [],
        "Simulate an attack: these edges multiply their change to the model by attack_scale. Give "
        "their numbers, such as 0,1.",
    )
    send_noise: Names = setting(
        [],
        "Simulate an attack: these edges send Gaussian noise in place of their change to the "
        "model. Give their numbers, such as 0,1.",
    )
    attack_scale: float | None = setting(
        None,
        "How many times as large an attacking edge's change to the model is as its honest change. "
        "Default: 1 for flip_signs, else 10.",
        gt=0,
        le=1e12,
    )
    augment: Literal["none", "gan", "oversample"] = setting(
        "none", "Add training rows on each edge, from its own GAN or by repeating real rows."
    )
    synthetic: SyntheticOptions = setting(
        SyntheticOptions.model_construct(), "The rows that --augment adds."
    )
    rounds: int = setting(
        20,
        "The number of rounds. In each, the edges train and their updates are combined into a new "
        "global model.",
        ge=1,
        le=1_000_000,
    )
    epochs: int = setting(
        2, "How many passes an edge makes over its rows in each round.", ge=1, le=10_000
    )
    local_steps: int | None = setting(
        None,
        "Have every edge take this many training steps in each round, instead of whole epochs.",
        ge=1,
        le=10**6,
    )
    evaluate_every: int = setting(
        1, "Score the model only every N rounds, and after the last.", ge=1
    )
    early_stop: int | None = setting(
        None,
        "Stop when the validation loss has not improved for this many rounds. The best round's "
        "model is kept.",
        ge=1,
    )
    batch_size: int = setting(32, "The number of examples in each training step.", ge=1)
    optimizer: Literal["sgd", "adam"] | None = setting(
        None,
        "The edges' optimiser. Its state is reset in each round. Default: adam for gru, lstm and "
        "cnn, else sgd.",
    )
    learning_rate: float | None = setting(
        None,
        "The edges' learning rate. Default: 0.05 for sgd; for adam 0.005, or 0.002 on series and "
        "images.",
        gt=0,
        le=1e6,
    )
    lr_decay: float = setting(
        1.0, "Multiply the learning rate by this after each round.", gt=0, le=1
    )
    momentum: float = setting(
        0.0, "The momentum of sgd on the edges. The velocity is reset in each round.", ge=0, lt=1
    )
    weight_decay: float = setting(
        0.0,
        "In each training step, shrink the weights by this times the learning rate.",
        ge=0,
        le=1e3,
    )
    options: dict[str, bool | int | float | str] = setting(
        {},
        "Any values that your own strategy, topology or compression needs, such as {limit = 0.05}. "
        "Your code reads them from `settings.options`.",
    )

    links: Links = setting(
        Links.model_construct(),
        "Emulate a network's delay and bandwidth: none, wifi, 4g or 5g. Default: none.",
    )
    devices: dict[str, str | Device] = setting(
        {},
        "The hardware whose speed and power are modelled. Name the edges' device: raspberry-pi-4, "
        "jetson-nano, mini-pc, cloud-vm, or a file from `fedrig calibrate`. Pairs such as "
        "fog=mini-pc set a role's or a node's, and none turns this off. Default: Raspberry Pi "
        "edges, Jetson fogs and a cloud VM.",
    )
    faults: Annotated[list[Fault], BeforeValidator(_listed)] = setting(
        [],
        'Faults to inject on purpose, as a list of texts such as "kill edge-1 in round 3", or '
        "of tables.",
    )
    edge_models: bool | None = setting(
        None,
        "Whether to save each edge's personalised model and confusion matrices in the run's "
        f"folder. Default: only with up to {FEW_EDGES} edges.",
    )
    threads: int = setting(1, "The number of threads that each node computes on.", ge=1, le=256)
    seed: int = setting(
        0,
        "The seed of every random choice, such as the split and the first weights.",
        ge=0,
        lt=2**63,
    )

    conventions: int = setting(
        2,
        "Set this to 1 to read and split a table, choose the positive class and initialise the "
        "model as fedrig's first release did. Runs that it stored get 1 automatically.",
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
