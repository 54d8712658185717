"""Finding the built-in strategies, topologies and papers, so that no list of them is kept."""

import pkgutil
from importlib import import_module
from typing import Any


def discover(package: str, table: str) -> dict[str, Any]:
    """Imports every module under a package, and merges their dicts that are called `table`.

    Example:
        discover("fedrig.node.strategies", "STRATEGIES")["fedprox"]
    """
    found: dict[str, Any] = {}
    for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        found |= getattr(import_module(module.name), table, {})
    return dict(sorted(found.items()))
