"""Turning a function of tensors into one compiled call, and moving arrays in and out of it."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from fedrig.node.engine.compiling.ways import Way
from fedrig.node.engine.tf_setup import empty_cache, uses_shortcuts
from fedrig.protocols.arrays import ALIGNMENT, SMALL_BYTES, aligned_zeros

Tensor = Any
log = logging.getLogger(__name__)
# Around a compiled function there is nothing to optimise, and nothing to hand to another thread.
_ONE_OPERATION = {
    "executor_type": "SINGLE_THREADED_EXECUTOR",
    "config_proto": tf.compat.v1.ConfigProto(
        graph_options={"rewrite_options": {"disable_meta_optimizer": True}}
    ).SerializeToString(),
}


def _shared(value: Any) -> Any:
    """A large array as a tensor on the same memory, where TensorFlow allows that."""
    if (
        isinstance(value, np.ndarray)
        and value.nbytes >= SMALL_BYTES
        and value.flags.carray
        and value.ctypes.data % ALIGNMENT == 0
    ):
        return tf.experimental.dlpack.from_dlpack(value.__dlpack__())
    return value


def tensor(value: Any) -> Tensor:
    """For what is passed to many calls."""
    return tf.convert_to_tensor(_shared(value))


def padded(rows: NDArray[Any], size: int) -> NDArray[Any]:
    """The rows, followed by zeros up to `size`."""
    if len(rows) == size:
        return rows
    room = aligned_zeros((size, *rows.shape[1:]), rows.dtype)
    room[: len(rows)] = rows
    return room


class CompiledFunction:
    """A function for fixed shapes, run in the given `way` and warmed up on `examples`.

    It takes arrays or tensors, and gives a list of arrays, which must not be written to. With
    `has_loop`, the function's first argument is the `Way`, whose `while_loop` it must use.

    Attributes:
        is_compiled: False if XLA was to take it and refused, so that it runs as a plain graph.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        examples: Sequence[Any],
        way: Way = Way.XLA,
        has_loop: bool = False,
    ) -> None:
        shapes = [tf.TensorSpec(example.shape, example.dtype) for example in examples]

        def bound(way: Way) -> Callable[..., Any]:
            return partial(function, way) if has_loop else function

        def warm_up(way: Way) -> None:
            is_whole = way is Way.XLA or (way is Way.XLA_STEPS and not has_loop)
            self._warm_up(_traced(bound(way), shapes, is_whole), shapes, examples, is_whole)

        self.is_compiled = True
        try:
            warm_up(way)
        except tf.errors.OpError as error:
            if way is Way.GRAPH:
                raise
            log.info("Compiling failed, and is tried again: %s", error)
            self.is_compiled = _xla_accepts(bound(Way.XLA), shapes, examples)
            if self.is_compiled:
                empty_cache()  # so the fault was a damaged cache file, which XLA does not skip
            warm_up(way if self.is_compiled else Way.GRAPH)

    def _warm_up(
        self, function: Callable[..., Any], shapes: list[Any], examples: Sequence[Any], is_xla: bool
    ) -> None:
        """The graph is called as one operation, which spares the matching of its signature."""
        self._graph = _traced(lambda *given: function(*given), shapes, jit_compile=False)
        self._graph.add_to_graph()
        self._captured = self._graph.captured_inputs
        self._call = partial(
            tf.raw_ops.StatefulPartitionedCall,
            Tout=[output.dtype.as_datatype_enum for output in self._graph.outputs],
            f=self._graph.name.decode(),
            **(_ONE_OPERATION if is_xla else {}),
        )
        self._as_one_operation = uses_shortcuts()
        log.info("Compiled: %s. Shortcuts: %s.", self.is_compiled, self._as_one_operation)
        self(*examples)

    def __call__(self, *arguments: Any) -> list[NDArray[Any]]:
        if self._as_one_operation:
            outputs = self._call(args=[*map(_shared, arguments), *self._captured])
        else:
            outputs = tf.nest.flatten(self._graph(*map(tensor, arguments)))
        return [np.asarray(memoryview(output)) for output in outputs]


def _wrapped(function: Callable[..., Any], shapes: list[Any], jit_compile: bool) -> Any:
    return tf.function(function, shapes, autograph=False, jit_compile=jit_compile)


def _traced(function: Callable[..., Any], shapes: list[Any], jit_compile: bool) -> Any:
    return _wrapped(function, shapes, jit_compile).get_concrete_function()


def _xla_accepts(function: Callable[..., Any], shapes: list[Any], examples: Sequence[Any]) -> bool:
    try:
        _wrapped(function, shapes, jit_compile=True).experimental_get_compiler_ir(
            *map(tensor, examples)
        )(stage="optimized_hlo")
    except ValueError, tf.errors.OpError:
        return False
    return True
