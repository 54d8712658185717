"""The built-in stages. Each `decode` checks all that it is given before it allocates.

`int8` rounds as in Alistarh et al., "QSGD: Communication-Efficient SGD via Gradient Quantization
and Encoding", with a scale for each group of values. `topk` is from Stich et al., "Sparsified SGD
with Memory".
"""

from collections.abc import Mapping
from math import ceil, frexp

import numpy as np

from fedrig.node.pipeline.stage import VALUES, Stage, StageContext
from fedrig.protocols.arrays import BLOCK, Array, Floats

GROUP = 512  # values that share one of int8's scales, which adds under 1% to the bytes
_TINY = np.float32(1e-30)  # the least scale, by whose inverse no float32 overflows


def _checked(arrays: Mapping[str, Array], **expected: tuple[type, int]) -> list[Array]:
    """The arrays with these names, types and lengths. There may be no others."""
    if arrays.keys() != expected.keys():
        raise ValueError(f"it should hold {' and '.join(expected)}")
    for name, (dtype, length) in expected.items():
        if arrays[name].dtype != dtype or arrays[name].shape != (length,):
            raise ValueError(f"its {name} should be {length} of {np.dtype(dtype).name}")
    return [arrays[name] for name in expected]


def to_float16(context: StageContext, change: Floats) -> dict[str, Array]:
    """Scaled by a power of two, so that the largest value fits and small ones keep their digits."""
    largest = max(float(change.max()), -float(change.min()), float(_TINY))
    scale = np.array([2.0 ** (frexp(largest)[1] - 15)], np.float32)
    halves = np.empty(len(change), np.float16)
    for at in range(0, len(change), BLOCK):
        halves[at : at + BLOCK] = change[at : at + BLOCK] / scale
    return {VALUES: halves, "scale": scale}


def from_float16(context: StageContext, arrays: Mapping[str, Array], size: int) -> Floats:
    """The inverse of `to_float16`."""
    halves, scale = _checked(arrays, values=(np.float16, size), scale=(np.float32, 1))
    return np.asarray(np.multiply(halves, scale, dtype=np.float32))


def to_int8(context: StageContext, change: Floats) -> dict[str, Array]:
    """Each value as a whole number of steps from −127 to 127, rounded up or down by chance.

    A value of 2.3 steps becomes 3 in three cases of ten, and otherwise 2, so that it is right on
    average. That is worked out in 256ths of a step: a random byte is added, and the last 8 bits are
    dropped. Random floats would take longer than all the rest.
    """
    random = context.random("rounding").bit_generator
    steps = np.empty((ceil(len(change) / GROUP), GROUP), np.int8)
    scales = np.empty(len(steps), np.float32)
    for at in range(0, len(change), BLOCK):
        block = change[at : at + BLOCK]
        if short := -len(block) % GROUP:
            block = np.append(block, np.zeros(short, np.float32))
        groups, rows = block.reshape(-1, GROUP), slice(at // GROUP, (at + BLOCK) // GROUP)
        scales[rows] = np.maximum(np.abs(groups).max(axis=1) / 127, _TINY)
        fine = np.rint(groups * (256 / scales[rows, None])).astype(np.int16)
        fine += random.random_raw(block.size // 8).view(np.uint8).reshape(-1, GROUP)
        steps[rows] = fine >> 8
    return {VALUES: steps.ravel()[: len(change)], "scales": scales}


def from_int8(context: StageContext, arrays: Mapping[str, Array], size: int) -> Floats:
    """The inverse of `to_int8`."""
    groups = ceil(size / GROUP)
    steps, scales = _checked(arrays, values=(np.int8, size), scales=(np.float32, groups))
    change = np.empty((groups, GROUP), np.float32)
    change.ravel()[:size], change.ravel()[size:] = steps, 0
    change *= scales[:, None]
    return change.ravel()[:size]


def _count(context: StageContext, size: int) -> int:
    return max(1, ceil(round(context.settings.topk_share * size, 6)))


def _candidates(change: Floats, share: float) -> Array:
    """The places of all values above a bar that, by a sample, a little over this share pass.

    To rank only those gives the same result as to rank all, and is quicker.
    """
    sample = np.abs(change[:: 1 + len(change) // BLOCK])
    passing = min(len(sample), ceil(1.5 * share * len(sample)) + 10)
    bar = np.partition(sample, -passing)[-passing]
    return np.concatenate(
        [
            at + np.flatnonzero(np.abs(change[at : at + BLOCK]) >= bar)
            for at in range(0, len(change), BLOCK)
        ]
    )


def to_topk(context: StageContext, change: Floats) -> dict[str, Array]:
    """The `topk_share` of the values that are largest in size. Of equal ones, the first."""
    count, places = _count(context, len(change)), _candidates(change, context.settings.topk_share)
    if len(places) < count:
        places = np.arange(len(change))
    sizes = np.abs(change[places])
    least = np.partition(sizes, -count)[-count]
    is_sent = sizes > least
    is_sent[np.flatnonzero(sizes == least)[: count - is_sent.sum()]] = True
    places = places[is_sent]
    return {VALUES: change[places], "places": places.astype(np.uint32)}


def from_topk(context: StageContext, arrays: Mapping[str, Array], size: int) -> Floats:
    """The values that were sent, and zeros."""
    count = _count(context, size)
    values, places = _checked(arrays, values=(np.float32, count), places=(np.uint32, count))
    if places[-1] >= size or (places[1:] <= places[:-1]).any():
        raise ValueError(f"its places should rise, and stay below {size}")
    change = np.zeros(size, np.float32)
    change[places] = values
    return change


COMPRESSORS = {
    "float16": Stage(encode=to_float16, decode=from_float16, suits_whole_models=True),
    "int8": Stage(encode=to_int8, decode=from_int8, suits_whole_models=True),
    "topk": Stage(encode=to_topk, decode=from_topk, error_feedback=True),
}
