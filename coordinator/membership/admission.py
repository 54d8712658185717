"""The checks that a node must pass before it is admitted to a run."""

from collections.abc import Awaitable, Callable, Mapping

from fedrig.protocols.config.frozen import FrozenFile
from fedrig.protocols.messages.control import Hello
from fedrig.protocols.wire.notice import RunNotice

Check = Callable[[str, Hello], Awaitable[str | None]]  # gives a reason to refuse the node, if any


class Admission:
    """Every node must have this very fedrig and the same user's code. `checks` are asked next.

    A check may put questions to the node, with `NodeConnections.ask_joining`. Once all nodes are
    in, the run still waits until each of the `conditions` holds. A lobby calls the
    `last_calls` when it is asked to start, since only then is it known who all the nodes are.
    """

    def __init__(self, code: Mapping[str, FrozenFile]) -> None:
        self.notice = RunNotice.of(code)
        self.checks: list[Check] = []
        self.last_calls: list[Callable[[], object]] = []
        self.conditions: list[Callable[[], bool]] = []

    async def refusal(self, name: str, hello: Hello) -> str | None:
        """Why the node cannot take part, or None if it can."""
        if reason := self.notice.refusal(hello.version, hello.code):
            return reason
        for check in self.checks:
            if reason := await check(name, hello):
                return reason
        return None
