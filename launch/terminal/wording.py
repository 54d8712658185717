"""Events in words, for the terminal."""

import errno
import os
import shlex
from collections.abc import Sequence

from tabulate import tabulate

from fedrig.coordinator.report.format import count_of, data_name
from fedrig.launch.terminal.output import shown_path
from fedrig.protocols.events import owner, run
from fedrig.protocols.events.stream import Event
from fedrig.protocols.topologies.names import who
from fedrig.protocols.wire.connection import Address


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
        case run.PageServed(url, control_url):
            return f"Live page: {url}\nWith its controls, for you alone: {control_url}"
        case run.JoinCodeIssued():
            return _invitation(event)
        case run.StartRefused(reason):
            return f"The run cannot start yet. {reason}"
        case run.PlacesKept(places):
            return f"Starting, with {count_of(len(places), 'place')} kept for latecomers"
        case run.NodeJoined(node, host, _, has_data, (present, expected), label):
            own = ", with its own data" if has_data else ""
            count = f"{present} of {expected}" if expected else f"{present} in"
            return f"{who(node, label)} joined from {host!r:.60}{own} ({count})"
        case run.NodePrinted(node, text):
            return f"[{node}] {text}"
        case run.TablesCompared():
            return _compared(event)
        case run.NodeLeft(node, reason, label):
            return f"{who(node, label)} left: {reason}"
        case run.NodeLost(node, reason, True, label):
            return f"Lost {who(node, label)}: {reason}"
        case run.NodeRejoined(node, host, _, label):
            return f"{who(node, label)} rejoined from {host!r:.60}"
        case run.RunResumable(folder, options):
            return f"To go on: fedrig resume {shlex.join([shown_path(folder), *options])}"
        case owner.CoordinatorAwaited(address, error):
            why = _why_unreached(address, error) if error else "Ctrl-C ends the wait."
            return f"Waiting for the coordinator at {address}. {why}"
        case owner.RunFound():
            return "Found the run. Loading TensorFlow, which takes a few seconds."
        case owner.PlaceAwaited():
            return "The run has no free place now. Waiting for one, or for the next run."
        case owner.PortsBlocked(host, ports):
            return (
                f"A firewall seems to block {ports_in_words(ports)} of {host}, which training "
                "needs. Ask whoever started the run to open the ports that it showed them."
            )
        case owner.RunMissed():
            return "The run ended while this node was away. It joins the next."
        case owner.JoinedRun(name, label):
            return f"Joined as {who(name, label)}"
        case owner.CoordinatorLost(name, reason):
            return f"{reason} Trying to come back as {name}."
        case owner.RunEnded(finished):
            return "The run is over." if finished else "The run ended early."
        case owner.ModelsSaved(folder):
            return f"Saved the models in {folder}"
    return None


def ports_in_words(ports: Sequence[int]) -> str:
    """Such as "TCP ports 7400 to 7403"."""
    if len(ports) == 1:
        return f"TCP port {ports[0]}"
    is_range = len(ports) > 2 and ports[-1] - ports[0] == len(ports) - 1
    return f"TCP ports {f'{ports[0]} to {ports[-1]}' if is_range else ', '.join(map(str, ports))}"


def _invitation(event: run.JoinCodeIssued) -> str:
    first, *others = event.addresses
    name = ' --name "YOUR NAME"' if event.has_lobby else ""
    lines = [f"On each edge, run: fedrig node --join {first}{name}"]
    if others:
        lines.append(f"From another network, this machine is {' or '.join(others)}")
    lines += [
        f"This machine's firewall must let in {ports_in_words(event.ports)}",
        f"Join code: {event.code}",
    ]
    if event.has_lobby:
        lines.append("Press Enter to start with whoever has joined.")
    return "\n".join(lines)


def _why_unreached(address: Address, error: OSError) -> str:
    if isinstance(error, ConnectionRefusedError):
        return (
            f"Nothing listens on its port {address.port}: no run is open there now, or the port "
            "is mistyped."
        )
    if isinstance(error, TimeoutError) or error.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH):
        return (
            "It cannot be reached. Check the address, that both machines are on one network (guest "
            f"Wi-Fi often keeps them apart), and that its firewall lets in TCP port {address.port}."
        )
    return f"The connection failed: {error}."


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
