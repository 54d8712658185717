"""Events in words. This is the only place where an event becomes English."""

import os
import shlex

from tabulate import tabulate

from fedrig.coordinator.report.format import count_of, data_name
from fedrig.launch.terminal.output import shown_path
from fedrig.protocols.events import owner, run
from fedrig.protocols.events.stream import Event


def status_of(event: Event) -> str | None:
    """What is going on now, for an event whose text the next one replaces."""
    match event:
        case run.NodesAwaited(nodes, by_hand):
            return "Waiting for the edges to join" if by_hand else f"Starting {nodes} nodes"
        case run.NodesCompiling(ready, nodes):
            return f"Compiling: {ready} of {nodes} nodes are ready"
        case run.Augmenting():
            return "Making rows"
        case run.SavingModels():
            return "Saving the models"
        case run.TierLoadStarted(tier, requests, rate):
            return f"The {tier} route: {requests:,} requests at {rate:g} a second"
        case owner.RoundPlayed(round, rounds):
            return f"Round {round} of {rounds}"
    return None


def message_of(event: Event) -> str | None:
    """A line that should stay on the screen, for an event that deserves one."""
    match event:
        case run.RunPlanned():
            return _planned(event)
        case run.Note(text):
            return f"Note: {text}"
        case run.JoinCodeIssued(address, code):
            return f"On each edge, run: fedrig node --join {address}\nJoin code: {code}"
        case run.NodeJoined(node, host, has_data=has_data, by_hand=(present, expected)):
            own = ", with its own data" if has_data else ""
            return f"{node} joined from {host!r:.60}{own} ({present} of {expected})"
        case run.NodePrinted(node, text):
            return f"[{node}] {text}"
        case run.TablesCompared():
            return _compared(event)
        case run.NodeLeft(node, reason):
            return f"{node} left: {reason}"
        case run.NodeLost(node, reason, is_news=True):
            return f"Lost {node}: {reason}"
        case run.NodeRejoined(node, host):
            return f"{node} rejoined from {host!r:.60}"
        case run.RunResumable(folder, options):
            return f"To go on: fedrig resume {shlex.join([shown_path(folder), *options])}"
        case owner.CoordinatorAwaited(address):
            return f"Waiting for the coordinator at {address}"
        case owner.JoinedRun(name):
            return f"Joined as {name}"
        case owner.CoordinatorLost(name, reason):
            return f"{reason} Trying to come back as {name}."
        case owner.RunEnded(finished):
            return "The run is over." if finished else "The run ended early."
        case owner.ModelsSaved(folder):
            return f"Saved the models in {folder}"
    return None


def _compared(event: run.TablesCompared) -> str:
    heading, *rows = event.table or [[]]
    table = tabulate(rows, heading, disable_numparse=True)
    lines = ["", f"The sites' tables{' differ' if event.differences else ''}:", table, ""]
    lines += event.differences
    if event.is_waiting:
        lines.append(
            "Training waits until they agree.\nThe site that changes stops its node with "
            "Ctrl-C, and joins again with the same code. The others need do nothing."
        )
    if event.may_be_real:
        option = shlex.quote(f"accept={','.join(event.may_be_real[:20])}")
        lines.append(f"If a difference is real, start the coordinator with --set {option}")
    return "\n".join(lines)


def _planned(event: run.RunPlanned) -> str:
    settings = event.settings
    nodes = count_of(settings.edges or 0, "edge")
    if event.fogs:
        nodes += f" and {count_of(event.fogs, 'fog')}"
    topology, strategy, model = map(
        os.path.basename, (settings.topology, settings.strategy, settings.model)
    )
    return (
        f"{data_name(event.data_name, event.is_simulated)}, {event.rows:,} {event.noun}s: "
        f"{topology} of {nodes}, {strategy}, {model}, {count_of(settings.rounds, 'round')}"
    )
