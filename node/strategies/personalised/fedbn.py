"""FedBN: Li et al., "FedBN: Federated Learning on Non-IID Features via Local Batch Normalization".

BatchNorm layers stay on each edge, with both their trained weights and their running statistics.
"""

from fedrig.errors import BadInput
from fedrig.node.engine.layout import WeightLayout
from fedrig.node.strategies.base import Strategy
from fedrig.protocols.config.schema import MODELS, Experiment

_NONE = "fedbn keeps BatchNorm layers on each edge, and this model has none."


def local(settings: Experiment, layout: WeightLayout) -> list[str]:
    """The layers that have a running mean."""
    parts = (path.rpartition("/") for path, _ in layout.variables)
    if found := [layer for layer, _, variable in parts if variable == "moving_mean"]:
        return found
    raise BadInput(f"{_NONE} Add keras.layers.BatchNormalization() to it.")


def check(settings: Experiment) -> None:
    """BatchNorm is not added unasked, or a study would compare two models without a word."""
    if settings.model in MODELS and not settings.batch_norm:
        raise BadInput(f"{_NONE} Add --set batch_norm=true.")


STRATEGIES = {"fedbn": Strategy(local=local, check=check)}
