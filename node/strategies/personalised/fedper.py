"""FedPer: Arivazhagan et al., "Federated Learning with Personalization Layers".

The last layers stay on each edge, and only the others are averaged.
"""

from fedrig.errors import BadInput
from fedrig.node.engine.layout import WeightLayout
from fedrig.node.strategies.base import Strategy
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.config.section import Names, OwnSettings, setting


class FedPerSettings(OwnSettings):
    """The key that FedPer adds to an experiment."""

    local_layers: Names = setting(
        ["1"],
        "The layers that fedper keeps on each edge, and does not share. Give their names, or a "
        "number N for the last N.",
    )


def local(settings: Experiment, layout: WeightLayout) -> list[str]:
    """The layers that are named, or so many of the last trainable ones."""
    match FedPerSettings.of(settings).local_layers:
        case [count] if count.isdecimal():
            return layout.trainable_layers[::-1][: int(count)]
        case names:
            return names


def check(settings: Experiment) -> None:
    """Refuses what shows without building the model."""
    if FedPerSettings.of(settings).local_layers in ([], ["0"]):
        raise BadInput("With no local_layers, fedper is fedavg. Give a number from 1, or names.")


STRATEGIES = {"fedper": Strategy(local=local, check=check, settings=FedPerSettings)}
