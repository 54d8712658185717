"""Writing weights out as Keras files. The model is built afresh, so nothing received is loaded."""

from collections.abc import Mapping
from pathlib import Path

from fedrig.datasets.encoding import Encoding
from fedrig.node.serving import net_with
from fedrig.protocols.settings import Experiment
from fedrig.protocols.wire.message import Floats


def export(
    settings: Experiment, encoding: Encoding, folder: Path, models: Mapping[str, Floats | None]
) -> None:
    net = net_with(settings, encoding)
    for name, weights in models.items():
        if weights is not None:
            net.save(weights, folder / f"{name}.keras")
