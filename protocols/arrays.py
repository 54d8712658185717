"""The array types that messages check, and how arrays are sized and laid out in memory."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator


def _array_of(dtype: type | None, dimensions: int | None) -> Callable[[object], NDArray[Any]]:
    def check(value: object) -> NDArray[Any]:
        if not isinstance(value, np.ndarray):
            raise ValueError("expected a NumPy array")
        if dtype and (value.dtype != dtype or value.ndim != dimensions):
            raise ValueError(f"expected {dimensions} dimension(s) of {dtype.__name__}")
        return value

    return check


_AS_IS = PlainSerializer(lambda array: array)
Array = Annotated[NDArray[Any], PlainValidator(_array_of(None, None)), _AS_IS]
Floats = Annotated[NDArray[np.float32], PlainValidator(_array_of(np.float32, 1)), _AS_IS]
FloatRows = Annotated[NDArray[np.float32], PlainValidator(_array_of(np.float32, 2)), _AS_IS]
DoubleRows = Annotated[NDArray[np.float64], PlainValidator(_array_of(np.float64, 2)), _AS_IS]
Doubles = Annotated[NDArray[np.float64], PlainValidator(_array_of(np.float64, 1)), _AS_IS]
Ints = Annotated[NDArray[np.int32], PlainValidator(_array_of(np.int32, 1)), _AS_IS]


SMALL_BYTES = 64 * 1024  # below this, one copy is cheaper than one more read or write
ALIGNMENT = 64  # lets TensorFlow use a received array in place


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An uninitialised array that, unless it is small, starts on a cache line."""
    return _aligned(np.empty, shape, dtype)


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The same with zeros. What is never written to takes no memory."""
    return _aligned(np.zeros, shape, dtype)


def _aligned(
    make: Callable[..., NDArray[Any]], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> NDArray[Any]:
    if (size := math.prod(shape) * dtype.itemsize) < SMALL_BYTES:
        return make(shape, dtype)
    room = make(size + ALIGNMENT, np.uint8)
    start = -room.ctypes.data % ALIGNMENT
    return room[start : start + size].view(dtype).reshape(shape)


def capacity(needed: int, least: int) -> int:
    """Sizes are rounded up to a few, so that unequal edges share one compiled program."""
    return max(least, 1 << (needed - 1).bit_length())


def piece_for(rows: int) -> int:
    """How many rows to compile a predictor for, given how many it will be asked about."""
    return min(4096, capacity(rows, 64))


BLOCK = 65536  # weights summed at a time, so that a large model's sum stays in the cache


def shard_capacity(rows: int) -> int:
    """The rows that a training program is compiled for. Edges with equal capacity share one."""
    return capacity(rows, least=1024)


def weighted_sum(
    vectors: Sequence[Floats], factors: Sequence[float], precision: type = np.float32
) -> Floats:
    """Σ factor × vector, added in the order given, so that arrival order cannot change rounding."""
    total = aligned_empty(vectors[0].shape, np.dtype(precision))
    first, *others = np.array(factors, precision)
    for at in range(0, len(total), BLOCK):
        block = np.multiply(vectors[0][at : at + BLOCK], first, out=total[at : at + BLOCK])
        for vector, factor in zip(vectors[1:], others, strict=True):
            block += vector[at : at + BLOCK] * factor
    return total.astype(np.float32, copy=False)


def add_scaled(total: Floats, vector: Floats, factor: float) -> None:
    """Adds factor × vector to a sum in place, with the rounding of `weighted_sum`."""
    for at in range(0, len(total), BLOCK):
        total[at : at + BLOCK] += vector[at : at + BLOCK] * np.float32(factor)
