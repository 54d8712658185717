"""Each node at one moment of a run: its state, its data, its traffic and its score."""

from dataclasses import dataclass
from typing import Any, Literal

import pyarrow.compute as pc

from fedrig.coordinator.report.format import data_name
from fedrig.launch.watch.server.drawing import positions
from fedrig.launch.watch.server.history import RunHistory
from fedrig.protocols.events.live import (
    DataDescribed,
    EdgeData,
    EdgesChosen,
    EdgesScored,
    LauncherStarted,
    LinksChanged,
)
from fedrig.protocols.topologies.names import from_mask, in_order, role_of

type NodeState = Literal["ready", "training", "resting", "behind", "lost", "empty"]
_AFTER: dict[str, NodeState] = {
    "joined": "ready",
    "rejoined": "ready",
    "lost": "lost",
    "left": "empty",
}


@dataclass(frozen=True)
class Moment:
    """A point in a run.

    Attributes:
        done: The rounds that are over. Figures are of these.
        playing: The round that states are of. While the run goes on, it is the one after.
        is_end: Whether the run has finished, and this is its last round.
        hides_sample: Edge-level privacy rests on nobody's knowing who trained when.
    """

    done: int
    playing: int
    is_end: bool
    hides_sample: bool


def description(history: RunHistory) -> DataDescribed | None:
    """None before the nodes are set up. A run with no `live.jsonl` is described by its result."""
    if found := history.latest(DataDescribed):
        return found[1]
    if not (result := history.result):
        return None
    edges = {
        name: EdgeData(
            site=edge.site,
            rows=edge.train_rows,
            test_rows=edge.global_model.rows if edge.global_model else 0,
        )
        for name, edge in result.edges.items()
    }
    return DataDescribed(
        names=in_order({*edges, *(name for link in result.network for name in link)}),
        edges=edges,
        data_name=data_name(result.data_name, result.simulated_data),
        noun=result.form.noun,
        classes=list(result.data.classes),
        metric=result.headline_metric,
    )


def presence(
    history: RunHistory, round: int, since: int = 0
) -> tuple[dict[str, NodeState], dict[str, str]]:
    """Each node's state by the events from the `since`-th on, and the names that owners gave."""
    states, labels = dict[str, NodeState](), dict[str, str]()
    for entry in history.events[since:]:
        if entry["round"] > round:
            continue
        if entry["event"] == "places kept":
            states |= dict.fromkeys(entry.get("places", ()), "empty")
        elif (state := _AFTER.get(entry["event"])) and (node := entry.get("node")):
            states[node] = state
            labels[node] = "" if state == "empty" else str(entry.get("label", ""))
    return states, labels


def in_lobby(history: RunHistory) -> list[dict[str, str]]:
    """The edges that have joined since the launcher started."""
    started = history.latest(LauncherStarted)
    states, labels = presence(history, 2**62, started[1].events_before if started else 0)
    present = [
        name for name, state in states.items() if state == "ready" and role_of(name) == "edge"
    ]
    return [{"name": name, "label": labels[name]} for name in in_order(present)]


def nodes_at(history: RunHistory, described: DataDescribed, moment: Moment) -> dict[str, Any]:
    """A list for each attribute, with an item for each node; and the links."""
    names, blank = described.names, EdgeData()
    states, labels = presence(history, moment.playing)
    chosen = history.latest(EdgesChosen, moment.playing)
    if chosen and not moment.is_end and history.status in ("running", "finished"):
        doing: dict[str, NodeState] = dict.fromkeys(described.edges, "resting")
        doing |= dict.fromkeys(from_mask(names, chosen[1].training), "training")
        doing |= dict.fromkeys(from_mask(names, chosen[1].behind), "behind")
        states |= {name: state for name, state in doing.items() if states.get(name) == "ready"}
    data = [described.edges.get(name, blank) for name in names]
    first, links = _links(history, names, moment)
    x, y = zip(*positions(names, first), strict=True)
    scored_in, scores = _scores(history, described.metric, moment)
    costs = {} if moment.hides_sample else _costs(history, moment.done)
    return {
        "name": names,
        "label": [labels.get(name, "") for name in names],
        "state": [states.get(name, "empty") for name in names],
        "x": x,
        "y": y,
        **{key: [getattr(each, key) for each in data] for key in EdgeData.model_fields},
        "score": [scores.get(name) for name in names],
        "scored_in": scored_in,
        **{key: [by_node.get(name, 0) for name in names] for key, by_node in costs.items()},
        "links": links,
        "is_mesh": history.settings.get("topology") == "mesh",
    }


def _links(
    history: RunHistory, names: list[str], moment: Moment
) -> tuple[list[tuple[int, int]], list[tuple[int, int]] | None]:
    """The links that place the nodes, and those to draw."""
    if changes := history.all_of(LinksChanged):
        now = history.latest(LinksChanged, moment.playing) or changes[0]
        return [*(changes[0][1].pairs or ()), *(changes[-1][1].pairs or ())], now[1].pairs
    at = {name: index for index, name in enumerate(names)}
    pairs = [(at[a], at[b]) for a, b in history.result.network] if history.result else []
    return pairs, pairs


def _scores(history: RunHistory, metric: str, moment: Moment) -> tuple[int | None, dict[str, Any]]:
    """The latest round in which each edge's score was worked out, and those scores."""
    if moment.is_end and (result := history.result):
        kind = "global_model" if result.test_details.model == "global" else "personalised"
        scores = {n: getattr(getattr(edge, kind), metric, None) for n, edge in result.edges.items()}
        return result.best_round or result.rounds, scores
    found = history.latest(EdgesScored, moment.done)
    return (found[0], found[1].scores) if found else (None, {})


def _costs(history: RunHistory, rounds: int) -> dict[str, dict[str, float]]:
    """Each node's sums over so many rounds."""
    if (meters := history.meters.table) is None:
        return {}
    keys = meters.column_names[2:]
    sums = meters.filter(pc.field("round") <= rounds).group_by("node", use_threads=False)
    found = sums.aggregate([(key, "sum") for key in keys]).to_pydict()
    return {key: dict(zip(found["node"], found[f"{key}_sum"], strict=True)) for key in keys}
