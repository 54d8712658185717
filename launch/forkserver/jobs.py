"""What a host process can be asked to start. Arguments arrive as JSON."""

from pathlib import Path
from typing import Any

from fedrig.errors import BadInput
from fedrig.launch.forkserver.call import answer_call
from fedrig.node.runtime.context import NodeOptions
from fedrig.node.runtime.main import run_node
from fedrig.protocols.aio import precise_loop, quick_loop
from fedrig.protocols.version import build
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import JoinCode

build()  # once, before any fork


def node(
    name: str,
    coordinator: tuple[str, int],
    join_code: str,
    options: dict[str, Any],
    code: dict[str, str],
    keeps_time: bool,
) -> None:
    placed = NodeOptions(**options, code={key: Path(file).absolute() for key, file in code.items()})
    serving = run_node(Address(*coordinator), JoinCode.read(join_code), name, placed)
    try:
        (precise_loop() if keeps_time else quick_loop()).run_until_complete(serving)
    except BadInput as error:
        print(error)


def call(folder: str) -> None:
    answer_call(folder)
