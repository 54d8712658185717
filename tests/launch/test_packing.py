"""Edges that share a process, with real processes and sockets."""

import asyncio
import os
import resource
import signal
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from memory import on_fake_clock
from shell import NOISY_MODEL, gated_star, pids_in, started, wait_for, write
from shell import fedrig as command

import fedrig
from fedrig.launch.cluster.placement import packed
from fedrig.node.runtime.process import PackedProcess
from fedrig.protocols.wire.connection import Address

DECIDED = ("weights_sha256", "test", "personalised", "edges", "bytes")
DRAWS_EVERYWHERE = """
    from dataclasses import replace
    import numpy as np
    from fedrig import Model, Strategy, Update
    from fedrig.protocols.topologies.star import STAR

    def train(edge, model):
        return edge.fit(model.weights).weights + np.float32(np.random.normal(0, 0.01)), {}

    async def edge(node, state):
        model = await node.receive("cloud", "model", Model)
        update = await node.train(model, effort=np.random.uniform(0.5, 1))
        node.chosen.clear()
        node.send("cloud", "update", update.counting(np.random.uniform(1, 2)))
        return state

    NOISY, DRAWING = Strategy(train=train), replace(STAR, edge=edge)
"""


def test_few_edges_have_a_process_each_and_many_one_for_each_core():
    def sizes(edges, processes, cores):
        names = ["cloud", "fog-0", *(f"edge-{n}" for n in range(edges))]
        return [len(together) for together in packed(names, processes, cores)]

    assert sizes(32, None, 4) == [1] * 34 and sizes(33, None, 4) == [1, 1, 9, 8, 8, 8]
    assert sizes(5, 2, 4) == [1, 1, 3, 2] and sizes(2, 9, 4) == [1] * 4 and sizes(0, 2, 4) == [1, 1]
    with pytest.raises(fedrig.BadInput, match="--processes takes a whole number"):
        fedrig.run(processes=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        # Unequal shards and batches, and a strategy with memory on edges that rest.
        {"strategy": "scaffold", "fraction": 0.5, "partition": "dirichlet", "batch_size": 128},
        {"topology": "mesh", "graph": "ring", "links": "wifi", "model": "noisy.py:build"},
        {"topology": "own.py:DRAWING", "strategy": "own.py:NOISY"},
        {"topology": "fog", "data": "digits", "validation": 0.2, "epochs": 1},
    ],
    ids=["star", "mesh", "own code", "convolutions"],
)
def test_the_packing_changes_no_weight_score_or_byte(settings):
    write("noisy.py", NOISY_MODEL)
    write("own.py", DRAWS_EVERYWHERE)
    runs = [fedrig.run(edges=4, rounds=3, processes=count, **settings) for count in (1, 3)]
    one, three = ({key: run.result[key] for key in DECIDED} for run in runs)
    assert one == three
    nodes = [pd.read_csv(run.folder / "nodes.csv").query("role == 'edge'") for run in runs]
    assert [each.pid.nunique() for each in nodes] == [1, 3]


@pytest.mark.slow
def test_a_staged_fault_strikes_only_its_own_edge():
    faults = [
        "kill edge-1 in training of round 2",
        "kill edge-2 in round 2 for 0.01 s",
        "freeze edge-3 in round 2",
        "cut edge-4 in round 2",
    ]
    # Round 2 lasts until the frozen edge is found, so the restarted one is back for round 3.
    given = {"edges": 7, "partition": "iid", "processes": 1, "quorum": 0.1, "faults": faults}
    run = fedrig.run(rounds=5, **given)
    assert run.result["lost"] == {
        "edge-1": "its connection closed",
        "edge-3": "it was silent for 10 s",
    }
    trained = run.meters.query("phase == 'training'").groupby("round").node.agg(set)
    unharmed = {"edge-0", "edge-5", "edge-6"}
    assert trained[2] - {"edge-4"} == unharmed  # its model may have come before the cut
    assert trained[5] == unharmed | {"edge-2"}
    assert set(run.rounds.test_rows) == {184}


def test_a_process_that_dies_takes_its_own_edges_and_the_rest_finish():
    Path("hold").touch()
    topology = gated_star(["if node.round == 2: await hold()"])
    given = f"run --edges 40 --partition iid --rounds 3 --topology {topology} --processes 2 --out o"
    with started(*given.split()) as process:
        os.kill(pids_in("o")["edge-0"], signal.SIGKILL)  # one of this test's own
        wait_for(lambda: Path("o/events.jsonl").read_text().count('"lost"') == 20)
        Path("hold").unlink()
        assert process.wait(90) == 0
    run = fedrig.Run("o")
    assert set(run.result["lost"]) == {f"edge-{n}" for n in range(0, 40, 2)}
    assert run.rounds[["participants", "test_rows"]].values.tolist()[-1] == [20, 184]

    assert [file.name for file in run.folder.glob("*.keras")] == ["model.keras"]
    scores = run.result["edges"]["edge-1"]["personalised"]
    assert scores["rows"] and scores["confusion"] == [] != run.result["test_details"]["confusion"]
    with pytest.raises(fedrig.BadInput, match="edge_models=true"):
        run.personalised("edge-1")
    with pytest.raises(fedrig.BadInput, match="edge_models=true"):
        fedrig.predict(run, "heart", edge="edge-1")


def test_a_packed_process_with_too_many_links_names_the_limit():
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))

    given = "run --topology mesh --edges 16 --partition iid --processes 1"
    done = command(*given.split(), preexec_fn=limit)
    # Each edge has the coordinator, the cloud, a listener and 15 neighbours. 64 are spare.
    assert (
        done.returncode == 2 and f"ulimit -n {16 * 18 + 64}`, or raise --processes" in done.stderr
    )
    with pytest.raises(fedrig.BadInput, match="limit is 500,000"):
        fedrig.run(data="digits", topology="mesh", edges=1001)


def test_edges_that_queue_for_a_silent_peer_give_up_together_and_hold_up_no_other():
    async def dial(process, port):
        with suppress(TimeoutError):
            async with process.dialing(Address("", port)), asyncio.timeout(20):
                await asyncio.sleep(1000 if port == 1 else 1)
        return asyncio.get_running_loop().time()

    async def ends():
        process = PackedProcess()
        return await asyncio.gather(*(dial(process, port) for port in [1] * 500 + [2]))

    assert on_fake_clock(ends()) == [20] * 500 + [1]
