"""The `fit` that a strategy is given: it checks its arguments, and finds a loop that takes them."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from inspect import signature
from math import ceil, inf
from numbers import Integral
from typing import Any

import numpy as np

from fedrig.errors import BadInput
from fedrig.node.engine.interface import Fit, FitOptions, LossTerm
from fedrig.node.engine.training.loop import TrainingLoop
from fedrig.node.learning.programs import Programs
from fedrig.node.metering.work import WorkCounter
from fedrig.protocols.arrays import Array, Floats
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation.units import EPOCH, FIT, SHUFFLED_ROW, STEP, STEP_TERM
from fedrig.protocols.messages.training import Examples

MOST_STEPS = 10**7  # in one call, whose batches are planned ahead


@dataclass(kw_only=True)
class LocalFitter:
    """Takes local steps on one node's examples, as often as it is called in one `train`.

    Attributes:
        sizes: The most examples and readings that the node was told to compile for.
        counts: The model's integer weights on this node, which each call updates.
        decay: What the learning rate is multiplied by in this round.
        leave_out: Is told of the CPU time that compiling took, in nanoseconds.
        work: Counts the steps for the modelled clock.
        has_term: Whether the strategy's `loss_term` applies.
        fits: What each call so far gave.
        samples: How many examples they put through steps.
    """

    programs: Programs
    settings: Experiment
    sizes: tuple[int, int]
    examples: Examples
    counts: list[Array]
    random: Callable[[str], np.random.Generator]
    effort: float = 1.0
    decay: float = 1.0
    leave_out: Callable[[int], None]
    work: WorkCounter
    has_term: bool = True
    fits: list[Fit] = field(default_factory=list)
    samples: int = 0

    def __call__(
        self,
        weights: Floats,
        mu: float = 0.0,
        correction: Floats | None = None,
        *,
        anchor: Floats | None = None,
        rate: float | None = None,
        steps: int | None = None,
        epochs: int | None = None,
        layers: str | Iterable[str] | None = None,
        values: Mapping[str, Any] | None = None,
        **unknown: object,
    ) -> Fit:
        """See `strategies.base.Fitter`."""
        programs, net = self.programs, self.programs.net
        if unknown:
            known = ", ".join(list(signature(self).parameters)[1:-1])
            raise ValueError(f"fit has no argument {min(unknown)}. It takes: {known}")
        self._check(rate, steps, epochs, values)
        if correction is not None:
            correction = vector_of(correction, net.trainable_size, "fit's correction")
        options = FitOptions(
            mu=mu,
            anchor=None if anchor is None else vector_of(anchor, net.size, "fit's anchor"),
            correction=correction,
            rate=rate,
            decay=self.decay,
            trained=None if layers is None else net.layout.matching(layers),
            values={name: np.asarray(each, np.float32) for name, each in (values or {}).items()},
        )
        term = None
        if self.has_term and programs.strategy.loss_term:
            shapes = tuple(sorted((name, each.shape) for name, each in options.values.items()))
            term = LossTerm(programs.strategy.loss_term, shapes)
        start = vector_of(weights, net.size, "what fit starts from")
        self.fits.append(self._take_steps(start, options, term, steps, epochs))
        return self.fits[-1]

    def _take_steps(
        self,
        start: Floats,
        options: FitOptions,
        term: LossTerm | None,
        steps: int | None,
        epochs: int | None,
    ) -> Fit:
        programs, needs = self.programs, options.needing(self.programs.strategy.needs)
        random, usual = self.random(f"training {len(self.fits)}"), programs.trainer(*self.sizes)
        usual.hold(self.examples)
        batches = usual.batches(random, self.effort, steps, epochs)
        find = partial(programs.trainer, *self.sizes, needs, len(batches.real), term)
        self.samples += int(batches.real.sum())
        (taken, size), rows = batches.rows.shape, len(self.examples.labels)
        shuffles = ceil(taken / ceil(rows / size))
        self.work.count(EPOCH, shuffles)
        self.work.count(SHUFFLED_ROW, shuffles * rows)
        self.work.count_sized(FIT, size)
        self.work.count_sized(STEP, size, taken)
        self.work.count(STEP_TERM, taken * (needs.proximal + needs.correction))
        return self._holding(find, usual).fit(start, batches, random, options)

    def _holding[T: TrainingLoop](self, find: Callable[[], T], usual: TrainingLoop) -> T:
        """A trainer with this node's examples. Compiling an unusual one is not on the meter."""
        began = time.process_time_ns()
        if (trainer := find()) is not usual:
            self.programs.settle()
            self.leave_out(time.process_time_ns() - began)
        trainer.hold(self.examples, self.counts)
        return trainer

    def _check(
        self, rate: float | None, steps: int | None, epochs: int | None, values: object
    ) -> None:
        """These raise `ValueError`, so that the user is shown the line of their call."""
        if steps is not None and epochs is not None:
            raise ValueError("give fit steps or epochs, not both")
        for name, count in (("steps", steps), ("epochs", epochs)):
            if count is not None and not (isinstance(count, Integral) and 1 <= count <= MOST_STEPS):
                raise ValueError(f"fit's {name} must be a whole number from 1 to {MOST_STEPS:,}")
        if rate is not None and not 0 <= rate < inf:
            raise ValueError(f"fit's rate must be a number from 0 up, and is {rate}")
        if values and not self.programs.strategy.loss_term:
            raise ValueError("fit's values are for a loss_term, and this strategy has none")


def vector_of(weights: object, size: int, what: str) -> Floats:
    """A strategy's array as float32. Raises `BadInput` unless it has this size."""
    if np.shape(weights) != (size,):  # type: ignore[call-overload]  # it takes anything
        given = f"has the shape {weights.shape}" if isinstance(weights, np.ndarray) else None
        raise BadInput(
            f"In the strategy, {what} {given or f'is a {type(weights).__name__}'}. It must be one "
            f"vector of {size} numbers."
        )
    return np.asarray(weights, np.float32)
