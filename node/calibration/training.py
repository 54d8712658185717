"""The cost of training steps. They are timed on random examples, and change nothing."""

from typing import Any

import numpy as np

from fedrig.node.calibration.timing import call_and_item, cpu_seconds
from fedrig.node.engine.interface import FitOptions
from fedrig.node.engine.model import NeuralNet
from fedrig.node.engine.predictor import probe
from fedrig.node.engine.private.sampling import PatientRows
from fedrig.node.engine.private.trainer import PrivateSteps, PrivateTrainer
from fedrig.node.engine.training.batches import Batches
from fedrig.node.engine.training.loop import TrainingLoop
from fedrig.node.engine.training.trainer import Trainer
from fedrig.node.privacy.levels import PatientLevel
from fedrig.protocols.arrays import Floats, aligned_empty
from fedrig.protocols.messages.training import Examples
from fedrig.protocols.privacy.noise import KeyStream
from fedrig.protocols.rng import keyed

ROWS = 1024  # every trainer has room for so many
MOST_STEPS = 2048
_STANDING_STILL = FitOptions(rate=0.0)  # so that no number grows or shrinks out of range


def trial_weights(net: NeuralNet, seed: int = 0) -> Floats:
    """Small random ones. Running statistics are positive, as a variance must be."""
    weights = aligned_empty((net.size,), np.dtype(np.float32))
    np.random.default_rng(seed).standard_normal(dtype=np.float32, out=weights)
    weights *= np.float32(0.05)
    weights[net.trainable_size :] = 1
    return weights


def _hold_trial_examples(trainer: TrainingLoop, net: NeuralNet) -> None:
    """Windows are cut from all over a series, as real ones are."""
    spec, random = net.spec, np.random.default_rng(0)
    blank = spec.blank(ROWS)
    given: dict[str, Any] = {"labels": np.arange(ROWS, dtype=np.int32) % max(2, spec.classes)}
    if blank.ends is None:
        given["features"] = probe(spec, ROWS, 1)
    else:
        readings = min(trainer.readings_room, max(2**17, blank.length))
        given["features"] = random.standard_normal(
            (readings, spec.size // blank.length), np.float32
        )
        given["ends"] = random.integers(blank.length - 1, readings, ROWS, np.int32)
    if blank.targets is not None:
        given["targets"] = np.linspace(0.1, 1, ROWS)
    trainer.hold(Examples(**vars(blank) | given), list(net.first_counts))


def step_costs(trainer: Trainer, net: NeuralNet, batch: int) -> tuple[float, float]:
    """Of a call of `fit`, and of each step in it."""
    most, weights = min(trainer.most_steps, MOST_STEPS), trial_weights(net)
    _hold_trial_examples(trainer, net)
    rows = np.random.default_rng(0).integers(ROWS, size=(most, batch), dtype=np.int32)
    real = np.full(most, batch, np.int32)

    def fit(steps: int) -> None:
        batches, random = Batches(rows[:steps], real[:steps]), keyed(0, "trial")
        trainer.fit(weights, batches, random, _STANDING_STILL)

    return call_and_item(fit, most)


def private_step_costs(
    trainer: PrivateTrainer, net: NeuralNet, level: PatientLevel, delta: float
) -> tuple[float, float]:
    """The same for DP-SGD. Each call also works out the privacy that it has spent."""
    step_rows, depth = level.step_rows, level.depth
    _hold_trial_examples(trainer, net)
    weights, patients = trial_weights(net), PatientRows.of(np.arange(ROWS) // depth, ROWS)
    rate = min(1.0, step_rows / ROWS)

    def fit(count: int) -> None:
        steps = PrivateSteps(
            count=count,
            sampling_rate=rate,
            noise_multiplier=1.0,
            expected_sample=step_rows / depth,
            patients=patients,
            stream=KeyStream.secret(),
        )
        level.plan.spent.with_steps(count).epsilon(delta)
        trainer.fit_privately(weights, steps, _STANDING_STILL)

    call, step = call_and_item(fit, MOST_STEPS)
    return call, step * max(1.0, step_rows / ROWS)


def shuffling_costs() -> tuple[float, float]:
    """Of planning an epoch's batches, and of each row in it."""
    random, epochs, rows = np.random.default_rng(0), 50, 20_000
    epoch = cpu_seconds(lambda: Batches.drawn(1, 1, epochs, random)) / epochs
    return epoch, cpu_seconds(lambda: Batches.drawn(rows, 32, 1, random)) / rows
