"""One run, from a plan to a finished folder."""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from fedrig.coordinator.coordinating import Coordinator, Onlooker
from fedrig.coordinator.folder import RunFolder, write_json
from fedrig.coordinator.plan import Plan
from fedrig.coordinator.result import Result
from fedrig.launch.hosting import CLOSE_SECONDS, Job, local_host
from fedrig.launch.offloading import offload
from fedrig.launch.planning import as_bad_input
from fedrig.protocols import experiment, plugins
from fedrig.protocols.errors import BadInput, RunFailed
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import Registrar
from fedrig.protocols.wire.tls import TlsNetwork

T = TypeVar("T")
LOOPBACK = "127.0.0.1"


def in_own_loop(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Runs in a thread, since a notebook has a loop already. Ctrl-C cancels it, and waits."""
    outcome: Future[T] = Future()
    cancel: Future[Callable[[], object]] = Future()

    async def main() -> T:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task
        cancel.set_result(partial(loop.call_soon_threadsafe, task.cancel))
        return await work()

    def run() -> None:
        try:
            outcome.set_result(asyncio.run(main()))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        outcome.exception()
    except KeyboardInterrupt:
        with suppress(RuntimeError):  # it has just ended
            cancel.result()()
        outcome.exception()
        raise
    finally:
        thread.join(CLOSE_SECONDS)
    return outcome.result()


async def conduct(plan: Plan, folder: RunFolder, onlooker: Onlooker, began: float) -> Result:
    """Runs the plan, and writes `result.json` however it ends. `began` is a monotonic time."""
    coordinator = Coordinator(plan, folder, onlooker)

    def conclude(status: str, error: str | None = None) -> Result:
        result = coordinator.result(status)
        result.update(error=error, folder=str(folder.path))
        result["seconds"]["total"] = time.monotonic() - began
        result["seconds"]["startup"] = coordinator.ready_at and coordinator.ready_at - began
        write_json(folder.path / "result.json", result)
        return result

    try:
        try:
            with as_bad_input(), plugins.blaming(experiment.own_code(plan.settings).values()):
                await _with_nodes(plan, folder, coordinator)
            onlooker.stage("Saving the models")
            await _export(plan, folder, coordinator)
            return conclude("finished")
        except OSError as error:
            raise RunFailed(f"The run stopped: {error.strerror or error}.") from error
    except BadInput as error:
        conclude("failed", str(error)) if coordinator.ledger.totals.rounds else folder.discard()
        raise
    except RunFailed as error:
        with suppress(OSError):
            error.result = conclude("failed", str(error))
        raise
    except asyncio.CancelledError:
        conclude("interrupted") if coordinator.ready_at else folder.discard()
        raise
    finally:
        folder.close()


async def _with_nodes(plan: Plan, folder: RunFolder, coordinator: Coordinator) -> None:
    registrar, roll = Registrar(), coordinator.roll
    answer = partial(registrar.answer, assign=roll.assign)
    listener = await TlsNetwork(registrar.authority.credentials, answer).listen(
        Address(LOOPBACK, 0), roll
    )
    code = {key: str(file) for key, file in experiment.own_code(plan.settings).items()}
    jobs: dict[str, Job] = {}

    async def mind(name: str, job: Job) -> None:
        ended = await asyncio.wrap_future(job.ended)
        folder.keep_log(name, ended.log)
        roll.drop(name, str(ended))

    for name in plan.names:
        jobs[name] = local_host().start(
            "node",
            name=name,
            host=LOOPBACK,
            port=listener.port,
            join_code=registrar.code.spelled(),
            code=code,
            cwd=os.getcwd(),
        )
    minding = [asyncio.create_task(mind(name, job)) for name, job in jobs.items()]
    try:
        await coordinator.run()
    finally:
        listener.close()
        for job in jobs.values():
            job.kill()
        await asyncio.wait(minding, timeout=CLOSE_SECONDS if roll.hellos else 0)


async def _export(plan: Plan, folder: RunFolder, coordinator: Coordinator) -> None:
    bench = coordinator.bench
    assert bench and bench.weights is not None
    models = {"model.keras": bench.weights} | {
        f"{edge}.keras": answer.personal_weights
        for edge, answer in bench.scored.items()
        if answer.personal_weights is not None
    }
    files = {folder.path / name: weights for name, weights in models.items()}
    await asyncio.to_thread(
        offload, "node.exporting:export", plan.settings, coordinator.startup.encoding, files
    )
