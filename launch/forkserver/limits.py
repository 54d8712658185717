"""The operating system's limit on open files, each of which is a socket or a node's log."""

import sys

from fedrig.errors import BadInput

_ENOUGH = 65536  # some systems refuse a higher limit, even where they name none


def raise_open_file_limit() -> int:
    """Raises this process's limit as far as it may. Returns the limit, which children inherit."""
    if sys.platform == "win32":
        return _ENOUGH
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = _ENOUGH if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH)
    if soft == resource.RLIM_INFINITY or soft >= most:
        return most
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
    return most


def check_open_file_limit(nodes: int, joining: int) -> None:
    """Raises `BadInput` if a run's nodes would pass it. Those `joining` at one time need two."""
    from fedrig.protocols.wire.connection import SPARE_FILES  # this module must stay light

    if (limit := raise_open_file_limit()) < (needed := nodes + joining + SPARE_FILES):
        raise BadInput(
            f"A run of {nodes:,} nodes needs {needed:,} open files, and this system allows "
            f"{limit:,}. Raise the limit with `ulimit -n {needed}`, or use fewer edges."
        )
