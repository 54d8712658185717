"""fedrig's exceptions, by whose mistake it was: the user's, a peer's, or nobody's.

This is the lowest layer. Every other module may import it, and it imports none of them.
"""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class BadInput(ValueError):
    """Something the user gave cannot be used. The message names the cause and the remedy."""


class RunFailed(RuntimeError):
    """A run that had good input could not finish."""

    result: dict[str, Any] | None = None  # what its result.json holds
    would_recur = False  # whether resuming it would only lead to the same end
    resume_options: tuple[str, ...] = ()  # that `fedrig resume` needs, to get further


class UnusualValues(UserWarning):
    """New rows have values unlike those that the model was trained on."""


class PeerError(Exception):
    """The other end of a connection broke the protocol. It is dropped, and we go on."""


def did_you_mean(wrong: str, known: Iterable[str]) -> str:
    """A question that offers the nearest known name, or "" if none is near."""
    names = {name.casefold(): name for name in known}
    near = get_close_matches(wrong.casefold(), names, n=1)
    return f'Did you mean "{names[near[0]]}"?' if near else ""


def suggestion(wrong: str, known: Iterable[str], otherwise: str = "Choose from") -> str:
    """The sentence to put after "there is no such thing": the nearest name, or else the choices."""
    names = list({name.casefold(): name for name in known}.values())
    return did_you_mean(wrong, names) or f"{otherwise}: {', '.join(names[:40]):.600}."
