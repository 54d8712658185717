"""The part of a model's weights that nodes exchange: all but the strategy's local layers."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

import numpy as np

from fedrig.errors import BadInput
from fedrig.node.engine.layout import WeightLayout
from fedrig.protocols.arrays import Floats, aligned_zeros


class SharedPart:
    """Takes a vector of all weights apart, and puts it together again.

    Outside a strategy's `train`, the local layers' places in a vector hold zeros.

    Attributes:
        local: Where each of the local variables starts and ends.
        size, whole_size: How many weights are shared, and how many there are.
        trainable_sizes: Those of the shared trainable variables, which come first.
        statistics: Where each of the others lies, within the shared weights.
    """

    def __init__(self, layout: WeightLayout, local_names: str | Iterable[str] = ()) -> None:
        is_local, self.whole_size = layout.matching(local_names), sum(layout.sizes)
        spans = [slice(*ends) for ends in pairwise(accumulate(layout.sizes, initial=0))]
        self.local = [span for span, stays in zip(spans, is_local, strict=True) if stays]
        self._shared = [span for span, stays in zip(spans, is_local, strict=True) if not stays]
        sizes = [span.stop - span.start for span in self._shared]
        trainable = int((~is_local[: len(spans) - layout.statistics]).sum())
        if not trainable:
            raise BadInput(
                "The strategy keeps every trainable layer on the edges, so nothing is shared. "
                f"Keep fewer, or use a deeper model. Its layers are: {', '.join(layout.layers)}."
            )
        self.size, self.trainable_sizes = sum(sizes), sizes[:trainable]
        self.trainable = sum(self.trainable_sizes)
        ends = accumulate(sizes[trainable:], initial=self.trainable)
        self.statistics = [slice(*pair) for pair in pairwise(ends)]

    def of(self, weights: Floats) -> Floats:
        """The shared weights. Without local layers, the very vector that is given."""
        return np.concatenate([weights[span] for span in self._shared]) if self.local else weights

    def local_of(self, weights: Floats) -> Floats:
        """The local weights, one after another."""
        return np.concatenate([weights[span] for span in self.local])

    def joined(self, shared: Floats, local: Floats | None = None) -> Floats:
        """All weights, from the two parts."""
        if not self.local:
            return shared
        weights = aligned_zeros((self.whole_size,), np.dtype(np.float32))
        _fill(weights, self._shared, shared)
        if local is not None:
            _fill(weights, self.local, local)
        return weights


def _fill(weights: Floats, spans: Iterable[slice], values: Floats) -> None:
    for span in spans:
        size = span.stop - span.start
        weights[span], values = values[:size], values[size:]
