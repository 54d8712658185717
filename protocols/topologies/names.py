"""Node names, such as edge-3, and the roles and order that follow from them."""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal, cast

Role = Literal["cloud", "fog", "edge"]


CLOUD = "cloud"


def node_names(edges: int, fogs: int) -> list[str]:
    """Of the cloud and so many fogs and edges, in node order."""
    return [CLOUD, *(f"fog-{at}" for at in range(fogs)), *(f"edge-{at}" for at in range(edges))]


def role_of(name: str) -> Role:
    """Such as "edge" for edge-3."""
    return cast(Role, name.partition("-")[0])


def with_role(role: Role, names: Iterable[str]) -> list[str]:
    """Those of the names that have a role."""
    return [name for name in names if name.startswith(role)]


def who(name: str, label: str) -> str:
    """A node's name, after any label that its owner gave it. Two owners may give the same."""
    return f"{label} ({name})" if label else name


def in_order(names: Iterable[str]) -> list[str]:
    """Node order: the cloud, the fogs, then the edges, each by number."""
    return sorted(names, key=lambda name: (name != CLOUD, name[0] == "e", len(name), name))


def as_mask(names: Sequence[str], some: Collection[str]) -> str:
    """Which of a run's nodes are among `some`, as a hexadecimal number with a bit for each.

    Every node is told such sets in every round, and as lists of names they could take 100 kB.
    """
    members = set(some)
    return (
        f"{int(''.join('01'[name in members] for name in reversed(names)), 2):x}" if some else "0"
    )


def from_mask(names: Sequence[str], mask: str) -> list[str]:
    """The inverse of `as_mask`."""
    return [
        name for name, bit in zip(names, f"{int(mask, 16):b}"[::-1], strict=False) if bit == "1"
    ]
