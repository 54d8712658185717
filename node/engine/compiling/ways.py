"""Choosing how to run a model: by its operations and their sizes, so that runs repeat.

XLA compiles dense, recurrent and attention layers well, and a loop of them best of all. But it lays
a convolution out for its quick kernels only outside loops. Inside one, a convolution takes 10 to
200 times as long as in TensorFlow's plain graph, which calls oneDNN. Depthwise and 3-D convolutions
are slow under XLA wherever they are. `benchmarks/parts/ways.py` times each way on many models.
"""

from collections.abc import Callable
from enum import Enum
from functools import partial
from math import inf
from typing import Any

import tensorflow as tf

from fedrig.node.engine.tf_setup import uses_shortcuts

# Multiplications for one example, in all its convolutions. Up to here, as for a small kernel along
# a table's row, a plain graph would lose more on each operation than the slow convolution does.
TINY_CONVOLUTIONS = 2000
_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2d")  # how their operations' names begin
_LOOPS = ("While", "StatelessWhile")


class Way(Enum):
    """How a model's programs are run."""

    XLA = "xla"  # the whole program is compiled, with its loop over steps or candidates
    XLA_STEPS = "xla steps"  # that loop is a plain graph's, and only its body is compiled
    GRAPH = "graph"  # nothing is compiled

    def while_loop(self, goes_on: Callable[..., Any], body: Callable[..., Any], start: Any) -> Any:
        """A program's own loop."""
        if self is Way.XLA_STEPS:
            body = tf.function(body, autograph=False, jit_compile=True)
        elif self is Way.GRAPH and uses_shortcuts():
            # Inlined into the loop's cycle, the body would be rewritten for oneDNN in an order
            # that varies, and in half of all processes pooling's gradient would be 30 times slower.
            body = tf.function(body, autograph=False, experimental_attributes={"_noinline": True})
        return tf.while_loop(goes_on, body, start)


def way_for(graph: Any) -> Way:
    """The quickest way for a model, given its forward pass traced for one example."""
    functions = graph.as_graph_def().library.function  # such as the body of a recurrent layer
    if any(node.op.startswith(_CONVOLUTIONS) for each in functions for node in each.node_def):
        return Way.GRAPH
    operations = graph.get_operations()
    convolutions = [each for each in operations if each.type.startswith(_CONVOLUTIONS)]
    if sum(map(_multiplications, convolutions)) <= TINY_CONVOLUTIONS:
        return Way.XLA
    are_plain = all(each.type == "Conv2D" for each in convolutions)  # as a Conv1D is, too
    return Way.XLA_STEPS if is_recurrent(graph) and are_plain else Way.GRAPH


def is_recurrent(graph: Any) -> bool:
    """Whether a model's forward pass has a loop."""
    return any(each.type in _LOOPS for each in graph.get_operations())


def _multiplications(convolution: Any) -> float:
    """Roughly: the kernel is applied once at each position of the output."""
    kernel, positions = convolution.inputs[1].shape, convolution.outputs[0].shape[:-1]
    return (kernel.num_elements() or inf) * (positions.num_elements() or inf)


def split_grouped_convolutions(model: Any) -> None:
    """Has each convolution with `groups` run as one plain convolution for each group.

    Keras would hand it to XLA, which takes 30 times as long. `convolution_op` is the method that
    Keras offers for such a change, and a saved model does not keep it.
    """
    for layer in layers_in(model):
        if getattr(layer, "groups", 1) > 1 and hasattr(layer, "convolution_op"):
            axis = -1 if layer.data_format == "channels_last" else 1
            layer.convolution_op = partial(_by_group, layer.convolution_op, layer.groups, axis)


def _by_group(
    convolve: Callable[[Any, Any], Any], groups: int, axis: int, inputs: Any, kernel: Any
) -> Any:
    parts = map(convolve, tf.split(inputs, groups, axis), tf.split(kernel, groups, -1), strict=True)
    return tf.concat(list(parts), axis)


def layers_in(model: Any) -> list[Any]:
    """A model, its layers, and those of any model among them."""
    found = [model]
    for layer in found:  # which grows meanwhile
        found += getattr(layer, "layers", [])
    return found
