"""Writing a vector of shared weights as its change from a base, and reading it back."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from fedrig.node.pipeline.chain import Chain, Encoded, Undecodable
from fedrig.node.pipeline.shared_part import SharedPart
from fedrig.node.pipeline.stage import StageContext
from fedrig.protocols.arrays import Array, Floats, aligned_empty
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.training import Coded
from fedrig.protocols.rng import keyed

_NEARLY_ALL = 0.95
_ROUNDING = 1e-6  # by which a frozen weight may differ after a mean, relative to its size


class _Trial(NamedTuple):
    """What a chain does to a vector of noise. It is rounded, so that all nodes agree on it."""

    bits: int
    is_sparse: bool = False
    arrives: float = 1.0  # the squared cosine between what is sent and what is decoded
    # What brings the decoded vector closest to the one sent. It is below 1 for a stage that is
    # right on average but noisy. A copy that took such changes whole would drift ever further.
    damping: float = 1.0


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
        is_sparse: Whether an update leaves most weights as they are, likewise.
        consensus_step: See `coder.py`.
    """

    def __init__(self, settings: Experiment, shared: SharedPart) -> None:
        self._settings, self.shared = settings, shared
        self.up, self.down = Chain.of(settings, "compress"), Chain.of(settings, "compress_down")
        self.is_needed = settings.is_compressed or bool(shared.local)
        chains = {chain.name: chain for chain in (self.down, self.up)}  # often the same both ways
        self._trials = {name: self._try(chain) for name, chain in chains.items()}
        trial = self._trials[self.up.name]
        self.update_bits = trial.bits + 32 * (shared.size - shared.trainable)
        self.is_sparse = trial.is_sparse
        usual_step = 1.0 if trial.arrives > _NEARLY_ALL else max(0.01, trial.arrives / 2)
        self.consensus_step = settings.consensus_step or usual_step

    def _try(self, chain: Chain) -> _Trial:
        """A mistake in the user's stage also shows here, before round 1."""
        context, size = self.context("", 0, "trial"), self.shared.trainable
        if chain.is_empty:
            return _Trial(32 * size)
        noise = context.random("noise").standard_normal(size, np.float32) * np.float32(0.01)
        encoded = chain.encode(context, noise)
        found = chain.decode_own(context, encoded, size)
        along, sent, got = (
            float(np.sum(one * other, dtype=float)) or 1e-30
            for one, other in ((noise, found), (noise, noise), (found, found))
        )
        return _Trial(
            bits=8 * sum(array.nbytes for arrays in encoded.stages for array in arrays.values()),
            is_sparse=bool(np.count_nonzero(found) < size / 2),
            arrives=round(along**2 / (sent * got), 2),
            damping=1.0 if along / got > _NEARLY_ALL else max(0.01, round(along / got, 2)),
        )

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
        if coded.base == "copy" and (damping := self._trials[chain.name].damping) < 1:
            change = change * np.float32(damping)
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
