"""The graph of a mesh: built in, or read from a file with one link on each line."""

import re
from typing import Any

from fedrig.errors import BadInput, suggestion
from fedrig.protocols.config.frozen import decode
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.rng import keyed
from fedrig.protocols.topologies.base import Link
from fedrig.protocols.topologies.mesh.settings import GRAPHS, MeshSettings

MAX_LINKS = 500_000  # each is a socket at both ends
_DRAWS = 100  # a random graph of degree 3 or more is nearly always connected
_END = r"""["']?(?:edge[-_ ]?)?(\d+)["']?"""
_PAIR = re.compile(rf"{_END}[\s,;-]+{_END}[\s,;]*(?:\{{\}})?", re.IGNORECASE)


def edge_links(settings: Experiment) -> list[Link]:
    """The links between the edges, each from the lower-numbered edge to the higher."""
    pairs = sorted((min(pair), max(pair)) for pair in _graph(settings).edges)
    return [(f"edge-{dialer}", f"edge-{listener}") for dialer, listener in pairs]


def is_complete(settings: Experiment) -> bool:
    """Whether every edge is linked to every other."""
    graph = _graph(settings)
    return all(degree == len(graph) - 1 for _, degree in graph.degree)


def fewest_neighbours(settings: Experiment) -> int:
    """Of any edge."""
    return int(min(degree for _, degree in _graph(settings).degree))


def is_bipartite(settings: Experiment) -> bool:
    """Whether the edges fall into two sides, with links only between the sides."""
    import networkx as nx

    return bool(nx.is_bipartite(_graph(settings)))


def _graph(settings: Experiment) -> Any:
    import networkx as nx  # slow to import, and only the coordinator needs it

    edges, own = settings.edges or 0, MeshSettings.of(settings)
    degree = {"full": edges - 1, "random": own.mesh.degree}.get(own.graph, 0)
    if (links := edges * min(degree, edges) // 2) > MAX_LINKS:
        raise BadInput(
            f"That graph of {edges:,} edges has {links:,} links, and the limit is {MAX_LINKS:,}. "
            "Use --graph ring, or --graph random with a low mesh.degree."
        )
    if own.graph == "full" or (own.graph == "ring" and edges < 3):
        return nx.complete_graph(edges)
    if own.graph == "ring":
        return nx.cycle_graph(edges)
    if own.graph == "random":
        if degree < edges and degree * edges % 2 == 0:
            for seed in keyed(settings.seed, "graph").integers(2**32, size=_DRAWS).tolist():
                if nx.is_connected(graph := nx.random_regular_graph(degree, edges, seed)):
                    return graph
        raise BadInput(
            f"Found no connected graph in which each of {edges} edges has {degree} neighbours. "
            "Set mesh.degree to 2 or more, below the number of edges, and even if that is odd."
        )
    graph = nx.empty_graph(edges)
    graph.add_edges_from(_read(settings, edges))
    if apart := set(graph) - nx.node_connected_component(graph, 0):
        raise BadInput(
            f"{own.graph} is not connected: no path leads from edge-0 to edge-{min(apart)}. "
            f"Add a link, or change the number of edges from {edges}."
        )
    return graph


def _read(settings: Experiment, edges: int) -> list[tuple[int, int]]:
    if not (file := settings.files.get("graph")):
        name = MeshSettings.of(settings).graph
        raise BadInput(f'There is no graph or file "{name}". {suggestion(name, GRAPHS)}')
    path, lines = file.path, decode(file.path, file.content).splitlines()
    pairs: list[tuple[int, int]] = []
    for number, line in enumerate(lines, 1):
        text = line.partition("#")[0].strip()
        if not text.strip(",; \t") or not (pairs or re.search(r"\d", text)):
            continue  # empty, or a heading
        if not (match := _PAIR.fullmatch(text)):
            raise BadInput(f'{path}, line {number}: write a link as two edges, like "0 1".')
        pair = int(match[1]), int(match[2])
        if max(pair) >= edges:
            raise BadInput(
                f"{path}, line {number}: there is no edge-{max(pair)}. Edges are numbered from 0, "
                f"and this run has {edges}. Set --edges, or mend the line."
            )
        if pair[0] != pair[1]:
            pairs.append(pair)
    return pairs
