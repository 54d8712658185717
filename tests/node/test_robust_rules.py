"""One bad edge is outvoted under fogs and in a mesh, as it is in a star."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import toy
from memory import play
from shell import write

from fedrig import BadInput

RULES = ["median", "trimmed-mean", "krum"]
GIVEN = {"partition": "iid", "flip_labels": "1", "rounds": 6}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "topology",
    [{"topology": "fog"}, {"topology": "fog", "fog.aggregator": "cloud"}, {"topology": "mesh"}],
)
def test_fogs_and_a_full_mesh_make_the_stars_model(rule, topology):
    star, other = play(strategy=rule, **GIVEN), play(strategy=rule, **GIVEN | topology)
    np.testing.assert_allclose(other.weights, star.weights, atol=1e-5)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("victim", range(4))
@pytest.mark.parametrize(
    "topology", [{"topology": "fog", "fog_rounds": 3}, {"topology": "mesh", "graph": "ring"}]
)
def test_huge_weights_get_through_neither_inner_rounds_nor_a_ring(rule, victim, topology):
    async def meddle(world, name, work, round):
        world.is_bad = name == f"edge-{victim}"
        worlds[:] = [world]

    worlds, fit = [], toy.ToyTrainer.fit

    def poisoned(*arguments):
        done = fit(*arguments)
        return (
            replace(done, weights=np.full_like(done.weights, -1000)) if worlds[0].is_bad else done
        )

    with mock.patch.object(toy.ToyTrainer, "fit", poisoned):
        played = play(meddle, strategy=rule, partition="iid", rounds=6, **topology)
    assert np.abs(played.weights).max() < 2 and played.result["test"]["accuracy"] > 0.8


def test_a_graph_on_which_a_bad_edge_cannot_be_outvoted_is_refused():
    with pytest.raises(BadInput, match="too few to outvote"):
        play(strategy="median", topology="mesh", graph=write("line.txt", "0 1\n1 2\n2 3\n"))
