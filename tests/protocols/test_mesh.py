from types import SimpleNamespace

import numpy as np
import pytest
from memory import play, when
from shell import write

from fedrig import BadInput
from fedrig.launch.run import loading
from fedrig.protocols.topologies.mesh import graphs
from fedrig.protocols.topologies.mesh.program import metropolis

CONSTANT = """
    import numpy as np
    from fedrig import Strategy

    def train(edge, model):
        value = {242: 1, 236: 2, 98: 3, 160: 6}[round(edge.share * 736)]
        return np.full_like(model.weights, value), {}

    CONSTANT = Strategy(train=train)
"""


def links(**settings):
    found = graphs.edge_links(loading.load(None, settings))
    return [(int(a[5:]), int(b[5:])) for a, b in found]


def test_a_full_mesh_on_unequal_shards_is_the_star():
    mesh, star = play(topology="mesh", rounds=5), play(rounds=5)
    np.testing.assert_allclose(mesh.weights, star.weights, atol=1e-6)
    assert mesh.result["spread"] < 1e-6
    assert list(mesh.run.rounds.cloud_bytes[1:]) == [0] * 4


def test_the_papers_mean_leaves_the_node_itself_out():
    write("c.py", CONSTANT)
    played = play(
        topology="mesh", strategy="c.py:CONSTANT", rounds=1, mesh={"mixing": "neighbours"}
    )
    held, rows = np.array([11 / 3, 10 / 3, 3, 2]), np.array([242, 236, 98, 160])
    mean = np.average(held, weights=rows)
    np.testing.assert_allclose(played.weights, mean, 1e-6)
    spread = np.sqrt(14 * np.average((held - mean) ** 2, weights=rows))
    assert played.result["spread"] == pytest.approx(spread, 1e-5)


def test_metropolis_weights_keep_the_weighted_mean_on_a_ring():
    write("c.py", CONSTANT)
    played = play(topology="mesh", graph="ring", strategy="c.py:CONSTANT", rounds=1)
    np.testing.assert_allclose(played.weights, (242 + 2 * 236 + 3 * 98 + 6 * 160) / 736, 1e-6)
    assert played.result["spread"] > 0.1


def test_with_equal_shards_they_are_the_textbook_metropolis_weights():
    graph = {"a": ["b"], "b": ["a", "c", "d"], "c": ["b"], "d": ["b"]}
    node = SimpleNamespace(
        name="a", share=lambda *edges: len(edges) / 4, neighbours=lambda _, of: graph[of]
    )
    assert metropolis(node, ["b"]) == {"b": 1 / 4, "a": 3 / 4}


def test_graphs():
    assert links(edges=4, graph="ring") == [(0, 1), (0, 3), (1, 2), (2, 3)]
    assert links(edges=2, graph="ring") == [(0, 1)]
    drawn = links(edges=10, graph="random")
    assert np.bincount(np.ravel(drawn)).tolist() == [3] * 10
    assert drawn == links(edges=10, graph="random") != links(edges=10, graph="random", seed=1)


def test_a_file_of_links_is_read_as_people_write_it():
    text = "\ufefffrom,to\r\n0 1  # first\r\n\r\nedge-2, edge-1\r\n2;3\r\n3-2\r\n"
    assert links(edges=4, graph=write("g.txt", text)) == [(0, 1), (1, 2), (2, 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1\n2 3", "not connected: no path leads from edge-0 to edge-2"),
        ("1 2\n3 4", "line 2: there is no edge-4"),
        ("0 1 2", "line 1: write a link as two edges"),
    ],
)
def test_a_bad_graph_is_refused(text, message):
    with pytest.raises(BadInput, match=message):
        play(topology="mesh", graph=write("g.txt", text))


def test_a_graph_that_cannot_exist_is_refused_and_one_that_swings_is_noted():
    with pytest.raises(BadInput, match=r"mesh\.degree"):
        play(topology="mesh", graph="random", edges=5)
    played = play(topology="mesh", graph="ring", rounds=1, mesh={"mixing": "neighbours"})
    assert "never agree" in played.result["notes"][0]


def test_a_mesh_outlives_its_cloud_and_a_neighbour():
    async def meddle(world, name, work, round):
        if (work, round) == ("train", 2):
            world.tasks["cloud"].cancel()
        await when("edge-1", "train", 3, "kill")(world, name, work, round)

    played = play(meddle, topology="mesh", graph="ring", rounds=4)
    assert list(played.run.rounds.participants) == [4, 4, 3, 3] and played.seconds < 5


def test_the_baselines():
    local, cloud = play(topology="local", rounds=3), play(topology="cloud", rounds=3)
    assert local.result["bytes"]["total"] == 0
    assert local.result["test"]["accuracy"] == local.result["personalised"]["accuracy"]
    rows_as_bytes = 736 * (13 + 1) * 4
    assert rows_as_bytes < cloud.run.rounds.bytes[0] < 1.05 * rows_as_bytes
    assert list(cloud.run.rounds.bytes[1:]) == [0, 0]
    pooled, federated = (play(topology=t, strategy="fedsgd", rounds=3) for t in ("cloud", "star"))
    np.testing.assert_allclose(pooled.weights, federated.weights, atol=1e-6)
