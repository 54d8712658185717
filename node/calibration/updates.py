"""The cost of what is done to whole models: summing, combining, compressing and masking them."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from fedrig.node.calibration.timing import MOST_TRIES, awaited_cpu_seconds, cpu_seconds
from fedrig.node.calibration.training import trial_weights
from fedrig.node.engine.model import NeuralNet
from fedrig.node.learning.learner import Learner
from fedrig.node.learning.outcomes import StepContext
from fedrig.node.masking.protocol import Masker, Unmasker
from fedrig.node.pipeline.chain import Chain
from fedrig.node.pipeline.changes import Base, Pipeline
from fedrig.node.runtime.worker import Worker
from fedrig.node.strategies.base import Strategy
from fedrig.node.training.validation import defect_of
from fedrig.protocols.arrays import add_scaled
from fedrig.protocols.messages.training import Coded, Model, Update

TRIAL_EDGES = 5
_STEP = StepContext(0, 0, lambda event, details: None, lambda nanoseconds: None)


def summing_cost(net: NeuralNet) -> float:
    """Of adding one model to a sum."""
    total, weights = trial_weights(net), trial_weights(net, 1)
    return cpu_seconds(lambda: add_scaled(total, weights, 1e-3))


def step_term_cost(net: NeuralNet) -> float:
    """Of one more pass over the weights inside a compiled step, where it makes no call."""
    total, weights = trial_weights(net), trial_weights(net, 1)
    whole = cpu_seconds(lambda: np.add(total, weights, out=total))
    return max(0.0, whole - cpu_seconds(lambda: np.add(total[:1], weights[:1], out=total[:1])))


def _trial_updates(net: NeuralNet) -> list[Update]:
    return [
        Update(weights=trial_weights(net, at), share=1 / TRIAL_EDGES, edges=[f"edge-{at}"])
        for at in range(TRIAL_EDGES)
    ]


def combining_cost(learner: Learner) -> float:
    """Of the strategy's `combine`, for each update."""
    updates, twin = _trial_updates(learner.net), learner.stand_in(learner.programs.strategy)
    return cpu_seconds(lambda: twin.combine(updates, _STEP)) / len(updates)


async def strategy_call_cost(learner: Learner, worker: Worker) -> float:
    """Of handing a call to the worker, setting it up and checking what it gives back."""
    twin = learner.stand_in(Strategy(train=lambda edge, model: (model.weights, {})))
    model = Model(weights=await worker(partial(trial_weights, learner.net)))

    async def call() -> None:
        training = await worker(partial(twin.train, model, 1.0, 1.0, _STEP))
        defect_of(training.update, Update, learner.net)

    return await awaited_cpu_seconds(call, MOST_TRIES // 2)


def coding_costs(net: NeuralNet, pipeline: Pipeline, chain: Chain) -> tuple[float, float]:
    """Of compressing one change, and of undoing that."""
    weights, base = (pipeline.shared.of(trial_weights(net, seed)) for seed in (0, 1))
    context = pipeline.context("", 0, "trial")

    def compress() -> dict[str, Any]:
        return pipeline.written(chain, context, weights, Base(base), {})

    coded = Coded(body=Model(weights=weights[:0]), base="model", **compress())
    return cpu_seconds(compress), cpu_seconds(lambda: pipeline.read(chain, context, coded, base))


def masking_costs(net: NeuralNet) -> tuple[float, float]:
    """Of one secure sum: on an edge for itself and each neighbour, on an aggregator for each
    edge."""
    updates = _trial_updates(net)

    def one_sum() -> tuple[float, float]:
        began, at_aggregator = time.process_time(), 0.0
        edges = {each.edges[0]: Masker(each.edges[0], each, net.trainable_size) for each in updates}
        side = Unmasker(net.trainable_size, net.size)
        sent: Mapping[str, Any] = {name: edge.keys() for name, edge in edges.items()}
        steps: list[tuple[Any, Any]] = [
            (side.neighbours, Masker.shares),
            (side.forwarded, Masker.masked),
            (side.survivors, Masker.revealed),
            (side.unmasked, None),
        ]
        for take, answer in steps:
            before = time.process_time()
            replies = take(sent)
            at_aggregator += time.process_time() - before
            sent = {name: answer(edge, replies[name]) for name, edge in edges.items() if answer}
        at_edges = time.process_time() - began - at_aggregator
        return at_edges / len(edges) ** 2, at_aggregator / len(edges)

    return min(one_sum(), one_sum())
