"""What a host process can be asked to start. Arguments arrive as JSON."""

import asyncio
import os
from pathlib import Path

from fedrig.launch.offloading import answer_call
from fedrig.node import joining
from fedrig.node.daemon import Options
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.enrolment import JoinCode


def node(name: str, host: str, port: int, join_code: str, code: dict[str, str], cwd: str) -> None:
    os.chdir(cwd)
    options = Options(code={key: Path(file) for key, file in code.items()})
    serving = joining.serve(Address(host, port), JoinCode.read(join_code), name, options)
    asyncio.new_event_loop().run_until_complete(serving)


def call(folder: str, cwd: str) -> None:
    os.chdir(cwd)
    answer_call(folder)
