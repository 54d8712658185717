"""The launcher's functions that need TensorFlow, and so run in a child of the fork server.

Each imports its implementation only when it is called, which is in the child. So the launcher can
name them, with their types checked, and never loads TensorFlow itself.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedrig.datasets.synthetic.counts import Counts
from fedrig.datasets.synthetic.ruled import RuledTransform
from fedrig.datasets.tabular.encoding import Encoding, People
from fedrig.datasets.tabular.table import Column, Rows
from fedrig.protocols.arrays import Array, FloatRows, Floats
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.control import DeviceMeasured
from fedrig.protocols.messages.privacy import PrivacyPlan
from fedrig.protocols.messages.training import Examples
from fedrig.protocols.privacy.noise import KeyStream


def export(
    settings: Experiment, encoding: Encoding, folder: Path, models: Mapping[str, Floats | None]
) -> None:
    """Writes weights into a folder as Keras files."""
    from fedrig.node.engine.export import export

    export(settings, encoding, folder, models)


def read_weights(settings: Experiment, encoding: Encoding, file: Path | None) -> Floats:
    """The weights in a Keras file, as one vector. Without a file, the model's first ones."""
    from fedrig.node.engine.export import build_net

    return build_net(settings, encoding, file).weights()


def predict(settings: Experiment, encoding: Encoding, file: Path, examples: Examples) -> FloatRows:
    """The outputs of the model in a Keras file."""
    from fedrig.node.serving.model import predict

    return predict(settings, encoding, file, examples)


def synthesise(
    latent: RuledTransform, real: Rows, counts: Counts, most_steps: int | None, seed: int
) -> tuple[Rows, int]:
    """Rows from a GAN that is trained on the real ones, and the steps behind them."""
    from fedrig.node.synthesis.synthesiser import synthesise

    return synthesise(latent, real, counts, most_steps, seed)


def synthesise_privately(
    columns: Sequence[Column], real: Rows, patients: People, plan: PrivacyPlan, counts: Counts
) -> Rows:
    """The same from a private GAN, whose noise is secret."""
    from fedrig.node.engine import tf_setup
    from fedrig.node.synthesis.private import private_rows

    tf_setup.use_threads(1)
    return private_rows(columns, real, patients, plan, counts, KeyStream.secret())


def measure_device() -> DeviceMeasured:
    """The reference models' steps on this machine."""
    from fedrig.node.calibration.reference import measure_device

    return measure_device()


def try_answering(
    settings: Experiment, encoding: Encoding, file: Path | None, rows: Array, is_timed: bool
) -> tuple[FloatRows, tuple[float, float] | None]:
    """A model's answers to these rows. If it `is_timed`, also what a batch costs,
    and each row in it. Without a file, the model is untrained."""
    from fedrig.node.calibration.answering import try_answering

    return try_answering(settings, encoding, file, rows, is_timed)
