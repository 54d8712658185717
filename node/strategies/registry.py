"""The built-in strategies. To add one, add a file here with a dict called `STRATEGIES`."""

from fedrig.node.strategies.base import Strategy
from fedrig.protocols.config import plugins
from fedrig.protocols.config.discovery import discover
from fedrig.protocols.config.schema import Experiment

BUILT_IN: dict[str, Strategy] = discover(__package__, "STRATEGIES")


def strategy_of(settings: Experiment) -> Strategy:
    """The built-in or user's strategy that the settings name."""
    return plugins.choose(settings, "strategy", BUILT_IN, Strategy)
