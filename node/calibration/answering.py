"""The cost of answering prediction requests."""

from functools import partial
from pathlib import Path

import numpy as np

from fedrig.datasets.tabular.encoding import Encoding
from fedrig.node.calibration.timing import AT_LENGTH, cpu_seconds
from fedrig.node.engine.export import build_net
from fedrig.node.serving.model import PIECES, ServedModel
from fedrig.protocols.arrays import Array, FloatRows
from fedrig.protocols.config.schema import Experiment


def try_answering(
    settings: Experiment, encoding: Encoding, file: Path | None, rows: Array, is_timed: bool
) -> tuple[FloatRows, tuple[float, float] | None]:
    """See `launch.forkserver.calls.try_answering`."""
    net = build_net(settings, encoding, file)
    model, costs = ServedModel(net, encoding, net.weights()), None
    if is_timed:
        batch = np.resize(rows, (PIECES[1], *rows.shape[1:]))
        one, several = (cpu_seconds(partial(model, each), AT_LENGTH) for each in (batch[:1], batch))
        row = min(one, max(several - one, 0) / (len(batch) - 1))
        costs = one - row, row
    return model(rows), costs
