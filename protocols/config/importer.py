"""Importing the user's code from its frozen bytes, and never from the disk.

The files of one folder become the modules of a private package, whose name is a hash of them all.
An `import blocks` in one of them is redirected to that package's `blocks`. So two versions of a
file, as in a notebook where it is edited between runs, never share a module, and the user's own
`import blocks` is not disturbed.
"""

import builtins
import hashlib
import sys
from collections.abc import Iterable, Mapping
from importlib import import_module
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from fedrig.protocols.config.frozen import FrozenFile, is_installed


def import_frozen(main: FrozenFile, others: Iterable[FrozenFile]) -> ModuleType:
    """Runs `main`, once for each content. It shares modules with the others in its folder."""
    folder, contents = main.path.parent, dict(main.contents)
    for other in others:
        if other.path.parent == folder:
            contents |= other.contents
    digest = hashlib.sha256(repr((folder, sorted(contents.items()))).encode()).hexdigest()
    if (package := f"_fedrig_user_{digest[:16]}") not in sys.modules:
        sys.meta_path.insert(0, _FrozenPackage(package, folder, contents))
    return import_module(f"{package}.{_module_name(main.path.name)}")


def _module_name(file: str) -> str:
    """Such as `blocks.dense` for blocks/dense.py. Any other dot in a file's name is replaced."""
    path = file.removesuffix(".py").removesuffix("/__init__")
    return path.replace(".", "_").replace("/", ".")


class _FrozenPackage(MetaPathFinder, SourceLoader):  # type: ignore[misc]  # typeshed's own clash
    """Finds and loads the modules of one private package."""

    def __init__(self, package: str, folder: Path, contents: Mapping[str, bytes]) -> None:
        self._package = package
        contents = {file: content for file, content in contents.items() if file.endswith(".py")}
        self._paths = {f"{package}.{_module_name(file)}": str(folder / file) for file in contents}
        self._contents = {str(folder / file): content for file, content in contents.items()}
        self._top_names = {_module_name(file).partition(".")[0] for file in contents}
        # A file called keras.py that imports keras means the real one.
        self._top_names = {name for name in self._top_names if not is_installed(name)}

    def find_spec(
        self, fullname: str, path: object = None, target: object = None
    ) -> ModuleSpec | None:
        if fullname in self._paths:
            spec = spec_from_loader(fullname, self)
            if spec and spec.submodule_search_locations:
                spec.submodule_search_locations.clear()  # or modules would be found on the disk
            return spec
        if any(name.startswith(f"{fullname}.") for name in self._paths):
            return ModuleSpec(fullname, None, is_package=True)
        return None

    def get_filename(self, fullname: str) -> str:
        return self._paths[fullname]

    def get_data(self, path: str) -> bytes:
        return self._contents[path]

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        super().exec_module(module)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """What an import statement in the user's code calls."""
        top = name.partition(".")[0]
        if level or top not in self._top_names:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{top}"]
