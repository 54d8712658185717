"""An update as whole numbers that wrap round, which is what a mask can hide perfectly.

The trainable weights take 32 bits each, so a masked update is no larger than a plain one. Each edge
first multiplies them by its part of the mean, so the sum needs no more room than one model does.
Running statistics and a strategy's extras have no such modest range, and take 64 bits.
"""

from math import prod

import numpy as np

from fedrig.errors import BadInput
from fedrig.protocols.arrays import Array, Floats
from fedrig.protocols.config.schema import MAX_EDGES
from fedrig.protocols.messages.masking import ExtraLayout, ExtrasLayout, MaskedUpdate
from fedrig.protocols.messages.training import Update

NARROW_UNIT, WIDE_UNIT = 2.0**-24, 2.0**-28
LARGEST_WEIGHT = 127.0  # 2**31 units, less room for rounding
LARGEST_OTHER = 2.0**62 * WIDE_UNIT


def extras_layout(update: Update) -> ExtrasLayout:
    """The names, types and shapes of an update's extras, in the order in which they are sent."""
    return [
        ExtraLayout(
            name=name,
            dtype="float32" if array.dtype == np.float32 else "float64",
            shape=list(array.shape),
        )
        for name, array in sorted(update.extras.items())
    ]


def wide_size(statistics: int, extras: ExtrasLayout) -> int:
    """How many numbers of 64 bits an update has."""
    return statistics + sum(prod(each.shape) for each in extras)


def as_integers(update: Update, trainable: int, part: float) -> MaskedUpdate:
    """The weights times `part`, and the extras, still without masks."""
    weights, statistics = update.weights[:trainable], update.weights[trainable:].astype(float)
    extras = [update.extras[name].ravel() for name in sorted(update.extras)]
    others = np.concatenate([statistics, *(MAX_EDGES * each.astype(float) for each in extras)])
    if np.abs(weights).max() > LARGEST_WEIGHT or np.abs(others).max(initial=0) > LARGEST_OTHER:
        raise BadInput(
            f"Secure aggregation takes weights of up to {LARGEST_WEIGHT:g}, and extras of up to "
            f"{LARGEST_OTHER / MAX_EDGES:,.0f}, and an update has larger ones. Lower "
            "--learning-rate, or scale the inputs."
        )
    narrow = np.rint(np.multiply(weights, part / NARROW_UNIT, dtype=float)).astype(np.int32)
    wide = np.rint(np.concatenate([statistics * part, *extras]) / WIDE_UNIT).astype(np.int64)
    return MaskedUpdate(narrow=narrow.view(np.uint32), wide=wide.view(np.uint64))


def from_integers(
    total: MaskedUpdate, extras: ExtrasLayout, part: float
) -> tuple[Floats, dict[str, Array]]:
    """The mean weights and the summed extras, from the sum of updates whose parts add up so."""
    wide, found = total.wide.view(np.int64) * WIDE_UNIT, {}
    statistics = at = len(wide) - wide_size(0, extras)
    for each in extras:
        found[each.name] = wide[at : at + prod(each.shape)].astype(each.dtype).reshape(each.shape)
        at += prod(each.shape)
    weights = [total.narrow.view(np.int32) * (NARROW_UNIT / part), wide[:statistics] / part]
    return np.concatenate(weights, dtype=np.float32), found
