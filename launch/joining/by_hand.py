"""`fedrig node`: an edge that its owner starts, and that joins a run with a code."""

import hashlib
import secrets
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedrig.coordinator.results.folder import check_unused
from fedrig.datasets.reading.options import SERIES_KEYS
from fedrig.errors import BadInput, RunFailed
from fedrig.launch.cluster.join_codes import STAYING_SECONDS
from fedrig.launch.cluster.placement import NODE_NAME, port_range
from fedrig.launch.joining.approach import (
    CodeSource,
    check_resolves,
    find_run,
    read_code,
    warn_of_blocked_ports,
)
from fedrig.launch.joining.own_view import OwnView, show_to_owner
from fedrig.launch.joining.site import SiteRecorder
from fedrig.launch.run import loading, planning
from fedrig.launch.terminal.summary import show_site_summary
from fedrig.node.engine.tf_setup import import_tensorflow
from fedrig.node.runtime.context import NodeOptions
from fedrig.node.runtime.dialing import Retries, Visit
from fedrig.protocols.aio import precise_loop
from fedrig.protocols.config import plugins
from fedrig.protocols.config.frozen import FrozenFile
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.events.owner import ModelsSaved, RunEnded, RunFound, RunMissed
from fedrig.protocols.events.stream import EventStream
from fedrig.protocols.messages.control import MOST_LABEL
from fedrig.protocols.privacy.settings import PrivacySettings
from fedrig.protocols.text import printable
from fedrig.protocols.version import build
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import JoinCode, OtherRun, WrongCode

_TOO_OLD = "The run at that address is not one that this node's code leads on to."


def node_options(
    overrides: Mapping[str, Any],
    table: str | None,
    bind: str,
    address: str,
    ports: str | None,
) -> NodeOptions:
    """Checks what the owner gave, so that they hear of a mistake before the node joins."""
    settings = loading.load(None, overrides, {"data": table} if table else {})
    if table:
        # The coordinator may yet give the window, without which a series is checked as a table.
        plain = {} if settings.window else Experiment().model_dump(include=set(SERIES_KEYS))
        planning.table_for(settings.model_copy(update=plain), least_classes=0)
    try:
        allowed_ports = port_range(ports) if ports else (0, 0)
    except ValueError as error:
        raise BadInput(f"{error}.") from None
    return NodeOptions(
        code=plugins.own_code(settings),
        bind=bind,
        advertise=address,
        ports=allowed_ports,
        demands=PrivacySettings(**settings.model_dump(include=set(PrivacySettings.model_fields))),
        data=settings.model_dump(include=planning.TABLE_KEYS, exclude_unset=True)
        if table
        else None,
    )


def join_runs(
    coordinator: str,
    ask_for_code: CodeSource,
    name: str,
    options: NodeOptions,
    out: Path | None,
    stay: bool,
    retry_seconds: float,
) -> None:
    """Takes part in one run, or with `stay` in one after another.

    `name` is a place in the run, such as edge-3, or else what its owner wants to be shown as.
    """
    if out:
        check_unused(out)
    place, ticket, label = _identity(name)
    check_resolves(address := Address.read(coordinator))
    codes, runs, loop = [read_code(ask_for_code)], 0, precise_loop()
    is_code_proved = False
    while True:
        recorder = SiteRecorder(
            Path(options.data["data"]).name if options.data else "The coordinator's rows"
        )
        emit = EventStream(recorder, OwnView(recorder), show_to_owner)
        try:
            finding = find_run(
                address, codes, Retries(address, retry_seconds, emit, is_code_proved)
            )
            code, notice = loop.run_until_complete(finding)
        except WrongCode as error:
            codes = [read_code(ask_for_code, _TOO_OLD if is_code_proved else str(error))]
            continue
        is_first, is_code_proved = not is_code_proved, True
        codes = list(map(JoinCode.read, notice.next_codes))
        options = replace(options, emit=emit, label=label, code=_code_now(options))
        hashes = {key: file.sha256 for key, file in options.code.items()}
        if refusal := notice.refusal(build(), hashes):
            raise BadInput(f"This node cannot join: {refusal}.")
        if is_first:
            emit(RunFound())
            loop.run_until_complete(warn_of_blocked_ports(address.host, notice.ports, emit))
        import_tensorflow()

        from fedrig.node.runtime.main import run_node

        retry_seconds = STAYING_SECONDS if stay else retry_seconds
        visit = Visit(ticket, STAYING_SECONDS if stay or notice.has_lobby else 0.0)
        try:
            stop = loop.run_until_complete(
                run_node(address, code, place, options, visit, retry_seconds)
            )
        except OtherRun:
            if recorder.has_taken_part and not stay:
                raise RunFailed(
                    "The run ended while this node was away, and another has begun. Join again "
                    "with that one's code. With --stay, a node goes on from run to run."
                ) from None
            if recorder.has_taken_part:
                emit(RunMissed())
            continue
        if stop.refusal:
            raise BadInput(f"The coordinator turned this node away: {stop.refusal}.")
        if notice.has_lobby and stop.finished and codes and not recorder.has_taken_part:
            continue  # it came in the run's last moments, and so waits for the next
        runs += 1
        if result := recorder.result():
            if out:
                recorder.save(result, folder := out / f"run-{runs}" if stay else out)
                emit(ModelsSaved(folder))
            show_site_summary(result)
        emit(RunEnded(stop.finished))
        if not (stay and codes):
            if not stop.finished:
                raise RunFailed(f"Ask its coordinator why.{recorder.how_to_come_back()}")
            return


def _identity(name: str) -> tuple[str, str, str]:
    """The place to ask for, the ticket, and the label. Equal names have equal tickets."""
    label = " ".join(printable(name.replace("\t", " ")).split())
    if NODE_NAME.fullmatch(label.lower()):
        return label.lower(), "", ""
    if len(label) > MOST_LABEL:
        raise BadInput(f"--name takes up to {MOST_LABEL} characters, and this has {len(label)}.")
    source = label.casefold().encode(errors="replace") or secrets.token_bytes()
    return "", hashlib.sha256(source).hexdigest()[:16], label.encode(errors="replace").decode()


def _code_now(options: NodeOptions) -> dict[str, FrozenFile]:
    """The owner's files may have been edited while the node waited for this run."""
    return {
        key: FrozenFile.read_code(file.path, with_data=key == "model")
        for key, file in options.code.items()
    }
