"""What a fork server can be asked to start. Arguments arrive as JSON."""

import sys
from collections.abc import Callable
from typing import Any

from fedrig.errors import BadInput
from fedrig.launch.forkserver.offload import answer_call
from fedrig.node.runtime.context import NodeOptions
from fedrig.node.runtime.main import run_node, run_packed
from fedrig.node.runtime.printing import ForwardedOutput
from fedrig.node.settings import AllSettings
from fedrig.protocols.aio import precise_loop, quick_loop
from fedrig.protocols.config.frozen import FrozenFile
from fedrig.protocols.version import build
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import JoinCode

# Once, before any fork, and not in each child.
build()
AllSettings.model_rebuild()


def nodes(
    names: list[str],
    coordinator: tuple[str, int],
    join_code: str,
    options: dict[str, Any],
    code: dict[str, str],
    keeps_time: bool,
) -> None:
    """Runs one node or several. `code` has the user's files, and `keeps_time` picks a loop."""
    files = {key: FrozenFile.model_validate_json(text) for key, text in code.items()}
    where, given = (
        (Address(*coordinator), JoinCode.read(join_code)),
        NodeOptions(**options, code=files),
    )
    if files and given.data is None:
        sys.stdout = ForwardedOutput(sys.stdout)
    serving = (
        run_packed(*where, names, given) if len(names) > 1 else run_node(*where, names[0], given)
    )
    try:
        (precise_loop() if keeps_time else quick_loop()).run_until_complete(serving)
    except BadInput as error:
        print(error)


JOBS: dict[str, Callable[..., None]] = {"nodes": nodes, "call": answer_call}
