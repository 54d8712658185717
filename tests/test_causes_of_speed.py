"""What the benchmarks' figures rest on. Nothing here is timed."""

import asyncio
import os
import threading
import time
import tracemalloc
import weakref
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from memory import messages_in, play
from shell import fedrig, write

import fedrig as api
from fedrig.launch.run import loading
from fedrig.node.engine.interface import ModelSpec
from fedrig.node.engine.model import NeuralNet
from fedrig.node.engine.training.batches import Batches
from fedrig.node.engine.training.trainer import Trainer
from fedrig.node.runtime.worker import MOST_ON_LOOP, QUICK_SECONDS, WorkerThread
from fedrig.node.strategies.base import Needs


@pytest.mark.slow
def test_unequal_edges_and_other_seeds_rates_and_rounds_compile_one_program_per_shape():
    def programs_after(*more):
        done = fedrig("run", *more, env=os.environ | {"FEDRIG_CACHE": "cache"})
        assert done.returncode == 0, done.stderr
        return {file.name for file in Path("cache").rglob("*.pb")}

    first = programs_after("--rounds", 2)  # on 98 to 242 rows, and tested on 25 to 61
    assert len(first) == 2
    assert programs_after("--rounds", 5, "--seed", 7, "--learning-rate", 0.01) == first
    assert len(programs_after("--rounds", 1, "--edges", 1) - first) == 2  # both test its 184 rows


def test_a_round_costs_a_sampled_edge_four_messages_and_another_none():
    def messages(rounds):
        played = play(edges=12, fraction=0.25, rounds=rounds)
        found = Counter(
            (end, type(message).__name__)
            for ends, stream in played.world.written.items()
            for message in messages_in(stream)
            for end in ends
            if end.startswith("edge")
        )
        return found, played.run

    (fewer, _), (more, run) = messages(3), messages(4)
    # The last round of each reaches every edge, so the difference is round 3 as a middle round,
    # but for the models and updates of those that train, which are in round 4.
    trained = run.meters.query("phase == 'training'").groupby("round").node.agg(set)
    expected = [(edge, kind) for edge in trained[3] for kind in ("StartRound", "RoundReport")]
    expected += [(edge, kind) for edge in trained[4] for kind in ("Model", "Update")]
    expected += [("edge-0", "ScoreRows"), ("edge-0", "RowsScored")]
    assert more - fewer == Counter(expected) and len(trained[3]) == 3
    assert set(run.meters.query("round == 3").node) == {"cloud", *trained[3]}


def test_only_work_of_a_size_that_was_quick_is_done_on_the_loop(monkeypatch):
    cpu = [0.0]
    monkeypatch.setattr(time, "process_time", lambda: cpu[0])

    async def on_the_loop(*pieces):
        def work():
            cpu[0] += seconds
            return threading.current_thread() is threading.main_thread()

        worker, found = WorkerThread(), []
        for size, seconds in pieces:  # noqa: B007
            found.append(await worker(work, size))
        worker.close()
        return found

    slow = 2 * QUICK_SECONDS
    pieces = [("a", 0), ("a", 0), ("b", 0), (None, 0), (None, 0), ("a", slow), ("a", 0), ("a", 0)]
    expected = [False, True, False, False, False, True, False, True]
    assert asyncio.run(on_the_loop(*pieces)) == expected


def test_a_long_row_of_quick_work_still_lets_the_loop_turn(monkeypatch):
    monkeypatch.setattr(time, "process_time", lambda: 0.0)

    async def pieces_before_a_turn():
        worker, done = WorkerThread(), []
        await worker(list, "size")
        asyncio.get_running_loop().call_soon(done.append, "turn")
        for _ in range(2 * MOST_ON_LOOP):
            await worker(lambda: done.append("work"), "size")
        worker.close()
        return done.index("turn")

    assert asyncio.run(pieces_before_a_turn()) == MOST_ON_LOOP


def test_a_users_strategy_never_runs_on_the_loop_that_sends_heartbeats():
    code = """
        import threading
        from fedrig import Strategy

        def train(edge, model):
            edge.log("thread", {"is_loop": threading.current_thread() is threading.main_thread()})
            return model.weights, {}

        OWN = Strategy(train=train)
    """
    events = api.run(strategy=write("own.py", code) + ":OWN", edges=1, rounds=10).events
    assert [event["is_loop"] for event in events if event["event"] == "thread"] == [False] * 10


def test_a_built_in_strategys_work_is_offered_to_the_loop():
    keys = play(rounds=1).world.cost_keys
    offered = {work for work, key in keys if key is not None}
    assert offered == {"train", "aggregate", "evaluate"}


def test_a_large_model_trains_without_keras_copy_of_its_weights():
    settings = loading.load(None, {"hidden": [1024, 1024], "learning_rate": 0.1})
    net = NeuralNet(settings, ModelSpec((5,), 2))
    trainer, first = Trainer(net, settings, Needs(), 1), net.weights()
    largest = weakref.ref(net.trainable[2].value)
    net.drop_model()
    assert largest() is None
    random = np.random.default_rng(0)
    assert (trainer.fit(first, trainer.batches(random), random).weights != first).any()


def test_many_epochs_of_batches_are_drawn_without_further_copies():
    tracemalloc.start()
    try:
        batches = Batches.drawn(20_000, 32, 50, np.random.default_rng(0))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert batches.rows.nbytes == 4 * 20_000 * 50 and peak < 1.3 * batches.rows.nbytes


def test_work_for_a_node_that_is_gone_keeps_the_worker_until_it_ends():
    async def order_of_work():
        worker, done, may_end = WorkerThread(), [], threading.Event()
        worker._quick.add("quick")
        first = asyncio.create_task(worker(lambda: done.append(may_end.wait(30) and "first")))
        await asyncio.sleep(0)
        first.cancel()
        second = asyncio.create_task(worker(lambda: done.append("second"), "quick"))
        for _ in range(10):
            await asyncio.sleep(0)
        may_end.set()
        await second
        worker.close()
        return done

    assert asyncio.run(order_of_work()) == ["first", "second"]
