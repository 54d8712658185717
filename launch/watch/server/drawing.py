"""Where the page draws each node: the cloud in the middle, then the fogs, then the edges."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import acos, ceil, cos, sin, sqrt, tau

from fedrig.protocols.topologies.names import role_of

FOG_RADIUS, INNER_RADIUS = 0.4, 0.6  # the outermost edges are at 1
MOST_EVENLY_ROUND = 16  # with more, their names would overlap at the top and the bottom
MOST_ON_ONE_RING = 60  # more would touch, and are spread over several


def positions(names: Sequence[str], links: Iterable[tuple[int, int]]) -> list[tuple[float, float]]:
    """Edges go clockwise from the top, those of one fog side by side, with the fog in their midst.

    An edge stays with the first fog that `links` give it, so the picture holds still.
    """
    roles, fog_of = list(map(role_of, names)), dict[int, int]()
    for pair in links:
        for edge, fog in (pair, pair[::-1]):
            if (roles[edge], roles[fog]) == ("edge", "fog"):
                fog_of.setdefault(edge, fog)
    edges = [at for at, role in enumerate(roles) if role == "edge"]
    edges.sort(key=lambda edge: fog_of.get(edge, len(names)))
    rings = 1 if len(edges) <= MOST_ON_ONE_RING else ceil(sqrt(len(edges) / 15))
    spokes = max(1, ceil(len(edges) / rings))
    found, turns_of_fog = [(0.0, 0.0)] * len(names), defaultdict[int, list[float]](list)
    for rank, edge in enumerate(edges):
        spoke, ring = divmod(rank, rings)
        turn = (spoke + 0.5) / spokes
        if rings == 1 and spokes > MOST_EVENLY_ROUND:
            turn = _at_even_heights(turn)
        found[edge] = _point(1 - (1 - INNER_RADIUS) * ring / max(1, rings - 1), turn)
        turns_of_fog[fog_of.get(edge, -1)].append(turn)
    fogs = [at for at, role in enumerate(roles) if role == "fog"]
    for rank, fog in enumerate(fogs):
        turns = turns_of_fog[fog] or [rank / len(fogs)]
        found[fog] = _point(FOG_RADIUS, sum(turns) / len(turns))
    return found


def _at_even_heights(turn: float) -> float:
    """Moves even steps round the circle so that they are even steps down, and up again."""
    return acos(1 - 4 * turn) / tau if turn <= 0.5 else 1 - _at_even_heights(1 - turn)


def _point(radius: float, turn: float) -> tuple[float, float]:
    return round(radius * sin(tau * turn), 3), round(radius * cos(tau * turn), 3)
