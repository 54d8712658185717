"""fedrig's version. The nodes of a run must all have the very same fedrig."""

import hashlib
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path

VERSION = __version__ = "0.1.0.dev0"
SUFFIXES = (".py", ".pyi", ".typed", ".csv", ".md", ".toml", ".npz", ".html", ".css", ".js")
_PARTS = ("launch", "coordinator", "node", "protocols", "datasets")


def package_files() -> Iterator[tuple[str, Path]]:
    """Every file of the package, under its name in a wheel, however it is installed."""
    for package in ("fedrig", *(f"fedrig.{part}" for part in _PARTS)):
        folder = Path(str(import_module(package).__file__)).parent
        for file in sorted(folder.glob("*" if package == "fedrig" else "**/*")):
            if file.suffix in SUFFIXES:
                yield f"{package.replace('.', '/')}/{file.relative_to(folder).as_posix()}", file


@cache
def build() -> str:
    """The version and a hash of the code, which tells two checkouts of one version apart."""
    digest = hashlib.sha256()
    for name, file in package_files():
        if name.endswith(".py"):
            digest.update(file.read_bytes().replace(b"\r", b""))
    return f"{VERSION}+{digest.hexdigest()[:8]}"
