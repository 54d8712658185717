"""Edges that send bad updates on purpose, to try the robust rules on."""

import numpy as np

from fedrig.protocols.arrays import Floats
from fedrig.protocols.config.schema import ATTACK_KEYS, Experiment

USUAL_SCALE = 10.0


def is_attacker(settings: Experiment, edge: str) -> bool:
    """Whether the settings name this edge for any attack."""
    return any(edge in getattr(settings, key) for key in ATTACK_KEYS)


def poisoned(
    settings: Experiment, edge: str, change: Floats, random: np.random.Generator
) -> Floats:
    """What an attacker sends in place of its honest change. One that is named twice does both."""
    only_flips = edge not in settings.scale_updates and edge not in settings.send_noise
    factor = settings.attack_scale or (1.0 if only_flips else USUAL_SCALE)
    if edge in settings.send_noise:
        spread = np.sqrt(np.square(change).mean())
        change = spread * random.standard_normal(len(change), np.float32)
    return change * np.float32(-factor if edge in settings.flip_signs else factor)
