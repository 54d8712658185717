"""All that the page shows of one moment of a run, as the JSON that the browser is sent."""

import os
from itertools import accumulate
from math import ceil, isfinite
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from fedrig.coordinator.privacy.wording import shown_epsilon
from fedrig.coordinator.report.findings import METRIC_NAMES
from fedrig.coordinator.report.format import count_of, number, quantity, seconds
from fedrig.coordinator.report.pages.opened_run import SETTINGS_FILE, unfinished_notice
from fedrig.launch.terminal.wording import ports_in_words
from fedrig.launch.watch.server.happenings import happenings
from fedrig.launch.watch.server.history import RunHistory
from fedrig.launch.watch.server.nodes import Moment, description, in_lobby, nodes_at
from fedrig.protocols.events.live import (
    DataDescribed,
    EdgesScored,
    LobbyOpened,
    StageReached,
)
from fedrig.protocols.topologies.names import who

MOST_POINTS = 1000  # on a curve
COSTS = ("bytes", "joules", "modelled_seconds")  # which are summed over the rounds
type Columns = dict[str, list[Any]]


def view_of(history: RunHistory, round: int | None) -> dict[str, Any]:
    """The run after that round, or as it is now."""
    settings, table, is_running = (
        history.settings,
        history.rounds.table,
        history.status == "running",
    )
    done = table.num_rows if table is not None else 0
    shown = done if round is None else min(round, done)
    moment = Moment(
        done=shown,
        playing=shown + 1 if round is None and history.status != "finished" else shown,
        is_end=shown == done and history.status == "finished",
        hides_sample=settings.get("privacy") == "edge",
    )
    stage = history.latest(StageReached)
    is_waiting = is_running and stage is not None and stage[1].is_waiting
    described = None if is_waiting else description(history)
    is_news = is_running and stage is not None and (is_waiting or stage[1] is history.last_event)
    view = {
        "name": history.folder.name,
        "summary": _summary(settings, described),
        "status": history.status,
        "notice": _notice(history, done),
        "stage": stage[1].text if stage and is_news else None,
        "lobby": _lobby(history) if is_waiting else None,
        "round": shown,
        "done": done,
        "planned": settings.get("rounds", done),
    }
    if not described:
        return view
    rounds = _rounds(history, shown)
    nodes = nodes_at(history, described, moment)
    labels = dict(zip(nodes["name"], nodes["label"], strict=True))
    events = [e for e in history.events if e["round"] <= moment.playing]
    constant = _constant(history, moment)
    return view | {
        "noun": described.noun,
        "classes": described.classes,
        "metric": described.metric,
        "metric_names": METRIC_NAMES,
        "has_noisy_counts": described.has_noisy_counts,
        "hides_sample": moment.hides_sample,
        "tiles": _tiles(history, described, moment, rounds, nodes["state"], constant),
        "curves": _curves(rounds, moment),
        "constant": constant,
        "nodes": nodes,
        "events": happenings(events, lambda n: who(n, labels.get(n, "")), moment.hides_sample),
    }


def _summary(settings: dict[str, Any], described: DataDescribed | None) -> str:
    topology, strategy, model = (
        os.path.basename(str(settings.get(key, "?"))) for key in ("topology", "strategy", "model")
    )
    how = f"{topology} topology, {strategy} strategy, {model} model"
    return f"{described.data_name} data, {how}" if described else how


def _notice(history: RunHistory, done: int) -> str | None:
    """Why a run has fewer rounds than planned, and how to finish it if it is unfinished."""
    result = history.result
    if result and result.status == "finished" and done < history.settings["rounds"]:
        is_spent = result.privacy and result.privacy.is_spent
        why = "its privacy budget was spent" if is_spent else "it had stopped improving"
        return f"This run ended after round {done:,}, since {why}."
    if history.status in ("running", "finished"):
        return None
    if not (history.folder / SETTINGS_FILE).exists():
        return "The run did not start. The terminal that started it says why."
    # Others may see the page, so it does not show where on this machine the folder is.
    notice = unfinished_notice(Path(history.folder.name), history.settings, result, done)
    return notice.text + (
        f" {notice.command} (from the folder that holds it)" if notice.command else ""
    )


def _lobby(history: RunHistory) -> dict[str, Any] | None:
    if not (found := history.latest(LobbyOpened)):
        return None
    opened = found[1]
    return {
        "addresses": opened.addresses,
        "ports": ports_in_words(opened.ports),
        "is_manual": opened.is_manual,
        "edges": in_lobby(history),
    }


def _rounds(history: RunHistory, count: int) -> Columns:
    """The first rows of `rounds.csv`, with running sums in place of each round's costs."""
    if not count:
        return {}
    rounds: Columns = history.rounds.table.slice(0, count).to_pydict()
    before = dict.fromkeys(COSTS, 0.0)
    if (meters := history.meters.table) is not None:  # synthetic rows are made before round 1
        before["joules"] = pc.sum(meters.filter(pc.field("round") == 0)["joules"]).as_py() or 0.0
    if history.result and history.result.augmentation:
        before["modelled_seconds"] = history.result.augmentation.modelled_seconds
    return rounds | {key: list(accumulate(rounds[key], initial=before[key]))[1:] for key in COSTS}


def _curves(rounds: Columns, moment: Moment) -> dict[str, dict[str, list[float]]]:
    """Each figure that has any value, against the round. A long curve is thinned, from its end."""
    keys = [*METRIC_NAMES, "train_loss", "epsilon", *(() if moment.hides_sample else COSTS)]
    curves = {}
    for key in keys:
        pairs = zip(rounds.get("round", ()), rounds.get(key, ()), strict=False)
        if points := [pair for pair in pairs if pair[1] is not None and isfinite(pair[1])]:
            points = points[:: -ceil(len(points) / MOST_POINTS)][::-1]
            curves[key] = {"x": [x for x, _ in points], "y": [y for _, y in points]}
    return curves


def _constant(history: RunHistory, moment: Moment) -> dict[str, float]:
    """By metric, what a model scores that always gives the same answer."""
    if history.result and (constant := history.result.test_details.constant):
        return constant.model_dump(exclude_none=True)
    found = history.latest(EdgesScored, moment.playing)
    return found[1].constant if found else {}


def _tiles(
    history: RunHistory,
    described: DataDescribed,
    moment: Moment,
    rounds: Columns,
    states: list[str],
    constant: dict[str, float],
) -> list[tuple[str, str, str]]:
    """The headline figures. Each has a title, a value, and what kind of figure it is."""
    of_edges = [
        state
        for name, state in zip(described.names, states, strict=True)
        if name in described.edges
    ]
    lost, empty = of_edges.count("lost"), of_edges.count("empty")
    others = [f"{lost:,} lost"] * bool(lost) + [count_of(empty, "empty place")] * bool(empty)
    tiles = [
        _score_tile(history, described, moment, rounds, constant),
        ("Edges", f"{len(of_edges) - lost - empty:,}", ", ".join(others) or "none lost"),
    ]
    last = {key: values[-1] for key, values in rounds.items()}
    if last and (moment.is_end or not moment.hides_sample):
        tiles.append(("Sent", quantity(last["bytes"], "B"), "measured, by all nodes"))
        tiles.append(("Time", seconds(last["modelled_seconds"]), "modelled, one device per node"))
        if last["joules"]:
            tiles.append(("Energy", quantity(last["joules"], "J"), "modelled"))
    if last.get("epsilon") is not None:
        kind = "the most that any edge has spent"
        tiles.append(("Privacy ε", shown_epsilon(last["epsilon"]), kind))
    return tiles


def _score_tile(
    history: RunHistory,
    described: DataDescribed,
    moment: Moment,
    rounds: Columns,
    constant: dict[str, float],
) -> tuple[str, str, str]:
    metric, planned = described.metric, sum(edge.test_rows for edge in described.edges.values())
    scored = zip(rounds.get(metric, ()), rounds.get("test_rows", ()), strict=False)
    score, rows = next((pair for pair in reversed(list(scored)) if pair[1]), (None, 0))
    is_useless, kept = False, ""
    if moment.is_end and (result := history.result):
        score, rows = getattr(result.test, metric), result.test_details.rows
        is_useless = result.test_details.beats_constant is False
        if result.best_round not in (None, result.rounds):
            kept = f"of round {result.best_round}'s model, which was kept, "
    if not rows:
        return METRIC_NAMES[metric], "–", "not scored yet"
    share = f"{rows:,.0f} of " if rows < planned else ""
    note = f"{kept}on {share}{count_of(max(planned, int(rows)), f'test {described.noun}')}"
    if is_useless:
        note += "; no better than a constant answer"
    elif metric in constant:
        note += f"; a constant answer gets {number(constant[metric])}"
    return METRIC_NAMES[metric], number(score), note
