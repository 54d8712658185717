"""Turning on fedrig's diagnostics, which go through `logging`, in processes that are its own."""

import logging
import os

from fedrig.errors import BadInput

LEVEL_VARIABLE = "FEDRIG_LOG"


def configure_logging() -> None:
    """With FEDRIG_LOG=debug or info, sends them to standard error. A node's ends up in `logs/`."""
    if not (name := os.environ.get(LEVEL_VARIABLE)):
        return
    levels = logging.getLevelNamesMapping()
    if name.upper() not in levels:
        raise BadInput(
            f'{LEVEL_VARIABLE} cannot be "{name}". Set it to debug or info, or unset it.'
        )
    handler, logger = logging.StreamHandler(), logging.getLogger("fedrig")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(name.upper())
