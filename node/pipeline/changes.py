"""Writing a vector of shared weights as its change from a base, and reading it back."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from fedrig.node.pipeline.chain import Chain, Encoded, Undecodable
from fedrig.node.pipeline.shared_part import SharedPart
from fedrig.node.pipeline.stage import StageContext
from fedrig.protocols.arrays import Array, Floats, aligned_empty
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.training import Coded
from fedrig.protocols.rng import keyed

_ROUNDING = 1e-6  # by which a frozen weight may differ after a mean, relative to its size


class Base:
    """Shared weights that both ends of a link hold."""

    def __init__(self, weights: Floats) -> None:
        self.weights = weights

    @cached_property
    def checksum(self) -> int:
        """Tells apart two bases that differ by accident."""
        return int(self.weights.view(np.uint32).sum(dtype=np.uint64))


class Pipeline:
    """A run's two chains of stages, and the weights that they act on. Nodes share it.

    Only the trainable weights pass through the stages. A running statistic is sent exactly, since
    a rounded variance could fall below zero. One that has not changed, such as a frozen layer's, is
    not sent at all.

    Attributes:
        up, down: The chains for updates, and for the model on its way to the edges.
        update_bits: The size of an update's weights on the wire, as found on a trial vector.
        consensus_step: See `coder.py`.
    """

    def __init__(self, settings: Experiment, shared: SharedPart) -> None:
        self._settings, self.shared = settings, shared
        self.up, self.down = Chain.of(settings, "compress"), Chain.of(settings, "compress_down")
        self.is_needed = settings.is_compressed or bool(shared.local)
        self.update_bits, self.consensus_step = 32 * shared.size, settings.consensus_step or 1.0
        if not self.down.is_empty:
            self._try(self.down)
        if not self.up.is_empty:
            bits, kept = self._try(self.up)
            self.update_bits += bits - 32 * shared.trainable
            if self.up.feedback_from is not None and not settings.consensus_step:
                self.consensus_step = max(0.01, kept / 2)

    def _try(self, chain: Chain) -> tuple[int, float]:
        """The bits that a vector of noise is sent in, and the part of its square that arrives.

        A mistake in the user's stage also shows here, before round 1.
        """
        context, size = self.context("", 0, "trial"), self.shared.trainable
        noise = context.random("noise").standard_normal(size, np.float32) * np.float32(0.01)
        encoded = chain.encode(context, noise)
        lost = noise - chain.decode_own(context, encoded, size)
        bits = 8 * sum(array.nbytes for arrays in encoded.stages for array in arrays.values())
        return bits, float(1 - np.square(lost).sum() / np.square(noise).sum())

    def context(self, sender: str, round: int, topic: str) -> StageContext:
        """That of one message."""
        random = partial(keyed, self._settings.seed, node=f"{sender} on {topic}", round=round)
        return StageContext(
            settings=self._settings,
            sender=sender,
            round=round,
            sizes=self.shared.trainable_sizes,
            random=random,
        )

    def written(
        self,
        chain: Chain,
        context: StageContext,
        weights: Floats,
        base: Base | None,
        memory: dict[str, Array] | None = None,
    ) -> dict[str, Any]:
        """The fields of a `Coded` that hold these weights, as a change from the base or zero."""
        trainable, spans = self.shared.trainable, self.shared.statistics
        change, changed = weights[:trainable], list(range(len(spans)))
        if base:
            change = change - base.weights[:trainable]
            changed = [
                at
                for at, span in enumerate(spans)
                if not np.allclose(weights[span], base.weights[span], _ROUNDING, 0)
            ]
        return chain.encode(context, change, memory)._asdict() | {
            "exact": np.concatenate([weights[:0], *(weights[spans[at]] for at in changed)]),
            "changed": changed,
            "checksum": base.checksum if base else 0,
        }

    def read(
        self,
        chain: Chain,
        context: StageContext,
        coded: Coded,
        base: Floats | None,
        is_own: bool = False,
    ) -> Floats:
        """The base with the message's change added. Raises `Undecodable`."""
        shared, numbers = self.shared, range(len(self.shared.statistics))
        if coded.changed != [at for at in numbers if base is None or at in coded.changed]:
            raise Undecodable("it names running statistics that the model lacks")
        spans = [shared.statistics[at] for at in coded.changed]
        if len(coded.exact) != sum(span.stop - span.start for span in spans):
            raise Undecodable("its running statistics have another size than the model's")
        decode = chain.decode_own if is_own else chain.decode
        change = decode(context, Encoded(coded.stages, coded.lengths), shared.trainable)
        weights, exact = aligned_empty((shared.size,), change.dtype), coded.exact
        if base is None:
            weights[: shared.trainable] = change
        else:
            with np.errstate(over="ignore"):  # it is then discarded as not finite
                np.add(base[: shared.trainable], change, out=weights[: shared.trainable])
            weights[shared.trainable :] = base[shared.trainable :]
        for span in spans:
            size = span.stop - span.start
            weights[span], exact = exact[:size], exact[size:]
        return weights
