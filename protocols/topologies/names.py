"""Node names, such as edge-3, and the roles and order that follow from them."""

from collections.abc import Iterable
from typing import Literal, cast

Role = Literal["cloud", "fog", "edge"]


CLOUD = "cloud"


def role_of(name: str) -> Role:
    """Such as "edge" for edge-3."""
    return cast(Role, name.partition("-")[0])


def with_role(role: Role, names: Iterable[str]) -> list[str]:
    """Those of the names that have a role."""
    return [name for name in names if name.startswith(role)]


def in_order(names: Iterable[str]) -> list[str]:
    """Node order: the cloud, the fogs, then the edges, each by number."""
    return sorted(names, key=lambda name: (name != CLOUD, name[0] == "e", len(name), name))
