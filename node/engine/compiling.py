"""Turning a function of tensors into one compiled call, and moving arrays in and out of it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fedrig.node.engine.process import empty_cache
from fedrig.protocols.wire.frames import SMALL_BYTES
from fedrig.protocols.wire.header import ALIGNMENT

Tensor = Any


def tensor(value: Any) -> Tensor:
    """Shares a large array's memory where TensorFlow allows it, and otherwise copies."""
    if isinstance(value, tf.Tensor):
        return value
    if (
        isinstance(value, np.ndarray)
        and value.nbytes >= SMALL_BYTES
        and value.flags.carray
        and value.ctypes.data % ALIGNMENT == 0
    ):
        return tf.experimental.dlpack.from_dlpack(value.__dlpack__())
    return tf.convert_to_tensor(value)


def array(value: Tensor) -> NDArray[Any]:
    """A view of the tensor's memory, which must not be written to."""
    return np.asarray(memoryview(value))


def capacity(needed: int, least: int) -> int:
    """Sizes are rounded up to a few, so that unequal edges share one compiled program."""
    return max(least, 1 << (needed - 1).bit_length())


def padded(rows: NDArray[Any], size: int) -> Tensor:
    room = np.zeros((size, *rows.shape[1:]), rows.dtype)
    room[: len(rows)] = rows
    return tensor(room)


class Compiled:
    """A function for fixed shapes, warmed up on `examples`. Compiled, if XLA accepts it."""

    def __init__(self, function: Callable[..., Any], examples: Sequence[Any]) -> None:
        arguments = [tensor(example) for example in examples]
        shapes = [tf.TensorSpec(argument.shape, argument.dtype) for argument in arguments]
        traced = tf.function(function, shapes, autograph=False, jit_compile=True)
        self._call = traced.get_concrete_function()
        self.is_compiled = True
        try:
            self._call(*arguments)
        except tf.errors.OpError:
            if _xla_accepts(traced, arguments):
                empty_cache()  # so the fault was a damaged cache file, which XLA does not skip
                traced = tf.function(
                    lambda *given: function(*given), shapes, autograph=False, jit_compile=True
                )
            else:
                self.is_compiled = False
                traced = tf.function(function, shapes, autograph=False, jit_compile=False)
            self._call = traced.get_concrete_function()
            self._call(*arguments)

    def __call__(self, *arguments: Any) -> Any:
        return self._call(*map(tensor, arguments))


def _xla_accepts(traced: Any, arguments: Sequence[Tensor]) -> bool:
    try:
        traced.experimental_get_compiler_ir(*arguments)(stage="optimized_hlo")
    except (ValueError, tf.errors.OpError):
        return False
    return True
