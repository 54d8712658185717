"""Passing a vector through the stages that a setting names, and back."""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedrig.errors import BadInput, suggestion
from fedrig.node.pipeline.compressors import COMPRESSORS
from fedrig.node.pipeline.stage import VALUES, Stage, StageContext
from fedrig.protocols.arrays import Array, Floats
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.events.node import Defect
from fedrig.protocols.rng import seed_global_generators
from fedrig.protocols.wire.header import MAX_DIMENSIONS, can_carry

_UNCHANGED = Stage(encode=lambda context, change: change)


class Undecodable(Exception):
    """A message cannot be turned back into weights, so it is discarded."""

    def __init__(self, reason: str, defect: Defect = "misshapen") -> None:
        super().__init__(defect if reason == defect else f"{defect}: {reason}")
        self.defect = defect


class Encoded(NamedTuple):
    """What the stages made of a vector. The fields are those of a `Coded` message."""

    stages: list[dict[str, Array]]
    lengths: list[int]


def stages_of(settings: Experiment, key: str) -> list[Stage]:
    """A built-in stage, the user's, or the user's list of stages and built-in names."""
    if not (own := plugins.split(spec := getattr(settings, key))):
        return [] if spec == "none" else [COMPRESSORS[spec]]
    found, stages = plugins.load(settings, key), []
    for each in found if isinstance(found, list | tuple) and found else [found]:
        if isinstance(each, str) and each not in COMPRESSORS:
            raise BadInput(f'There is no stage "{each}". {suggestion(each, COMPRESSORS)}')
        if not isinstance(stage := COMPRESSORS[each] if isinstance(each, str) else each, Stage):
            raise BadInput(f'"{own[1]}" in {own[0]} must be a fedrig.Stage, or a list of them.')
        stages.append(stage)
    return stages


@dataclass(frozen=True)
class Chain:
    """Stages, one after another. Each takes the "values" that the one before it made."""

    name: str  # as the user gave it
    stages: Sequence[Stage]

    @classmethod
    def of(cls, settings: Experiment, key: str) -> Chain:
        """That of a setting. Without stages, a vector is sent as it is."""
        return cls(getattr(settings, key), stages_of(settings, key) or [_UNCHANGED])

    @property
    def is_empty(self) -> bool:
        """Whether the setting names no stage."""
        return self.name == "none"

    @cached_property
    def is_users(self) -> bool:
        """Whether it runs the user's code, which may take any time."""
        return plugins.split(self.name) is not None

    @property
    def suits_whole_models(self) -> bool:
        """See `Stage`."""
        return all(stage.suits_whole_models for stage in self.stages)

    @cached_property
    def feedback_from(self) -> int | None:
        """The first stage with error feedback. What the later ones lose is fed back with it."""
        return next((at for at, stage in enumerate(self.stages) if stage.error_feedback), None)

    def encode(
        self, context: StageContext, change: Floats, memory: dict[str, Array] | None = None
    ) -> Encoded:
        """With a `memory`, what was lost last time is added, and what is lost now is kept there."""
        made, given = list[dict[str, Array]](), list[Floats]()
        if self.is_users:
            seed_global_generators(context.random("global generators"))
        for at, stage in enumerate(self.stages):
            if at:
                change = self._passed_on(made[-1])
            lost = memory.get("lost") if memory and at == self.feedback_from else None
            if lost is not None and lost.shape == change.shape:
                change = change + lost
            given.append(change)
            made.append(self._sendable(stage.encode(context, _read_only(change))))
        encoded = Encoded(made, [len(vector) for vector in given[1:]])
        if memory is not None and (first := self.feedback_from) is not None:
            size = len(given[first])
            memory["lost"] = given[first] - self.decode_own(context, encoded, size, first)
        return encoded

    def decode_own(self, context: StageContext, own: Encoded, size: int, first: int = 0) -> Floats:
        """As `decode`, on the sender. An error there is the stage's fault, and ends the run."""
        try:
            return self._decode(context, own, size, first)
        except Undecodable as error:
            raise BadInput(f"The stage {self.name} cannot decode what it made ({error}).") from None

    def decode(self, context: StageContext, sent: Encoded, size: int) -> Floats:
        """The vector of this size that a peer encoded. Raises `Undecodable`."""
        sizes = [size, *sent.lengths]
        if not len(sent.stages) == len(sizes) == len(self.stages):
            raise Undecodable(f"it should have passed through {len(self.stages)} stage(s)")
        if sizes != sorted(sizes, reverse=True) or sizes[-1] < 1:
            raise Undecodable("a stage's vector is empty, or longer than the one before")
        if not all(np.isfinite(a).all() for arrays in sent.stages for a in arrays.values()):
            raise Undecodable("not finite", "not finite")
        try:
            with np.errstate(all="ignore"):  # what overflows is discarded as not finite
                return self._decode(context, sent, size, 0)
        except Undecodable:
            raise
        except Exception as error:  # a user's stage need not check what a peer sends
            frames = traceback.extract_tb(error.__traceback__)
            own = [each.lineno for each in frames if self.name.startswith(f"{each.filename}:")]
            where = f"in line {own[-1]} of the stage, {type(error).__name__}: " if own else ""
            raise Undecodable(f"{where}{error!s:.200}") from None

    def _decode(self, context: StageContext, sent: Encoded, size: int, first: int) -> Floats:
        inner: dict[str, Floats] = {}
        for at in reversed(range(first, len(self.stages))):
            length = size if at == first else sent.lengths[at - 1]
            vector = self.stages[at].decode(context, sent.stages[at] | inner, length)
            if np.shape(vector) != (length,):
                raise Undecodable(f"it gives the shape {np.shape(vector)} in place of ({length},)")
            inner = {VALUES: np.asarray(vector, np.float32)}
        return inner[VALUES]

    def _passed_on(self, arrays: dict[str, Array]) -> Floats:
        """Takes a stage's "values" out of what is sent."""
        if (values := arrays.pop(VALUES, None)) is None or values.ndim != 1:
            raise BadInput(
                f'In {self.name}, each stage but the last must make a vector "{VALUES}".'
            )
        return values.astype(np.float32, copy=False)

    def _sendable(self, made: Mapping[str, object] | Array) -> dict[str, Array]:
        named = made if isinstance(made, Mapping) else {VALUES: made}
        arrays = {str(name): np.asarray(value) for name, value in named.items()}
        for name, array in arrays.items():
            if not can_carry(array):
                raise BadInput(
                    f'The stage {self.name} made "{name}" of {array.dtype}, which cannot be sent. '
                    f"Return arrays of numbers, with up to {MAX_DIMENSIONS} axes."
                )
        if (values := arrays.get(VALUES)) is not None and values.dtype == np.float64:
            arrays[VALUES] = values.astype(np.float32)  # as NumPy's noise is, at twice the bytes
        return arrays


def _read_only(vector: Floats) -> Floats:
    """A stage that wrote to its vector would spoil what is fed back."""
    view = vector.view()
    view.flags.writeable = False
    return view
