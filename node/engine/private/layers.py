"""Finding each patient's gradient in one pass over a batch, for models of Keras' stock layers.

That is only right if no layer lets one example's output depend on another's. So it is used for
layers that are known not to. Any other model is run on each patient apart, where it cannot.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.lib.stride_tricks import sliding_window_view

from fedrig.node.engine.compiling.function import Tensor
from fedrig.node.engine.private.clipping import PatientGradients, of_bias, of_kernel

_WITH_KERNELS = (layers.Dense, layers.Conv1D, layers.Conv2D)
_KEEP_EXAMPLES_APART = (
    *(layers.InputLayer, layers.Flatten, layers.Reshape, layers.Permute, layers.Rescaling),
    *(layers.Activation, layers.ReLU, layers.LeakyReLU, layers.ELU, layers.Dropout, layers.Add),
    *(layers.MaxPooling1D, layers.MaxPooling2D, layers.AveragePooling1D, layers.AveragePooling2D),
    *(layers.GlobalAveragePooling1D, layers.GlobalAveragePooling2D),
    *(layers.GlobalMaxPooling1D, layers.GlobalMaxPooling2D),
    *(layers.Cropping1D, layers.Cropping2D, layers.ZeroPadding1D, layers.ZeroPadding2D),
)


def layers_with_kernels(model: Any) -> list[Any] | None:
    """Those that hold the trainable weights. None unless one pass over a batch will do."""
    if type(model) is keras.Sequential:
        parts = model.layers
    elif type(model).__name__ == "Functional" and type(model).__module__.startswith("keras."):
        parts = model.operations
    else:
        return None
    weighted = [layer for layer in parts if _is_plain(layer) and layer.trainable_variables]
    held = [id(variable) for layer in weighted for variable in layer.trainable_variables]
    is_whole = sorted(held) == sorted(map(id, model.trainable_variables))
    return weighted if is_whole and all(map(_is_plain, parts)) else None


def _is_plain(layer: Any) -> bool:
    if type(layer) not in (*_WITH_KERNELS, *_KEEP_EXAMPLES_APART) or layer.activity_regularizer:
        return False
    activation = getattr(layer, "activation", keras.activations.linear)
    if not getattr(activation, "__module__", "").startswith("keras."):
        return False
    return type(layer) not in _WITH_KERNELS or (
        not (layer.kernel_regularizer or layer.bias_regularizer or layer.lora_enabled)
        and layer.dtype_policy.name == "float32"
        and all(variable.trainable == layer.trainable for variable in layer.weights)
        and getattr(layer, "groups", 1) == 1
        and getattr(layer, "data_format", "channels_last") == "channels_last"
    )


@dataclass
class LayerTap:
    """What went into a layer, and what came out before its activation, each time it was called."""

    layer: Any
    inputs: list[Tensor]
    outputs: list[Tensor]

    def gradients(self, slopes: Sequence[Tensor], patients: int) -> dict[int, PatientGradients]:
        """By the `id` of each of its variables, given the gradients of its outputs."""
        layer = self.layer
        seen = self.inputs
        if not isinstance(layer, layers.Dense):
            seen = [_patches(layer, *pair) for pair in zip(seen, self.outputs, strict=True)]
        inputs, outputs = (
            tf.concat([tf.reshape(each, (patients, -1, width)) for each in side], 1)
            for side, width in ((seen, seen[0].shape[-1]), (slopes, slopes[0].shape[-1]))
        )
        found = of_kernel(tf.cast(inputs, tf.float32), outputs), of_bias(outputs)
        return dict(zip(map(id, layer.trainable_variables), found, strict=False))


@contextmanager
def tapped(weighted: Sequence[Any]) -> Iterator[list[LayerTap]]:
    """While the model is traced inside, these layers' inputs and outputs are noted."""
    taps = [LayerTap(layer, [], []) for layer in weighted]
    with ExitStack() as stack:
        for tap in taps:
            wrapped = {
                "call": _noting(tap.inputs, tap.layer.call),
                "activation": _noting(tap.outputs, tap.layer.activation),
            }
            stack.enter_context(patch.dict(vars(tap.layer), wrapped))
        yield taps


def _noting(seen: list[Tensor], function: Any) -> Any:
    def noted(given: Tensor, *others: Any, **named: Any) -> Tensor:
        seen.append(given)
        return function(given, *others, **named)

    return noted


def _patches(layer: Any, inputs: Tensor, outputs: Tensor) -> Tensor:
    """Examples × positions × the inputs that a convolution's kernel meets at each."""
    sizes, channels = inputs.shape[1:-1], inputs.shape[-1]
    spans = [(k - 1) * d + 1 for k, d in zip(layer.kernel_size, layer.dilation_rate, strict=True)]
    margins = []
    for size, count, span, stride in zip(
        sizes, outputs.shape[1:-1], spans, layer.strides, strict=True
    ):
        short = (
            span - 1 if layer.padding == "causal" else max(0, (count - 1) * stride + span - size)
        )
        before = short if layer.padding == "causal" else short // 2
        margins.append((before, short - before))
    padded = tf.pad(inputs, [(0, 0), *margins, (0, 0)]) if np.any(margins) else inputs
    grid = np.arange(prod(padded.shape[1:-1]), dtype=np.int32).reshape(padded.shape[1:-1])
    every = [slice(None, None, step) for step in (*layer.strides, *layer.dilation_rate)]
    places = sliding_window_view(grid, spans)[*every].ravel()
    # Even in a plain graph this is compiled, since TensorFlow's own gather copies number by number.
    gather = tf.function(
        partial(tf.gather, indices=places, axis=1), autograph=False, jit_compile=True
    )
    met = gather(tf.reshape(padded, (-1, grid.size, channels)))
    return tf.reshape(met, (inputs.shape[0], -1, prod(layer.kernel_size) * channels))
