"""The files that an experiment names, read once, so that editing them cannot change a run.

Loading an experiment reads its files into `FrozenFile`s, which then travel with the settings: to
the nodes, to the process that saves the models, and into the run folder. Nothing reads the
originals again.
"""

import ast
import hashlib
import re
import site
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from fedrig.errors import BadInput

MAX_BYTES = 16 * 1024**2  # a full mesh of 1,000 edges, spelled out in a graph file, takes 9 MB
_PLAIN_PATH = re.compile(r"\w[\w .-]{0,60}(?:/\w[\w .-]{0,60}){0,3}")  # stays inside the folder


class FrozenFile(BaseModel):
    """A file as it was when it was read. For Python code, also the files that it imports."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    path: Path  # where it was read; only for messages and for `__file__`
    contents: dict[str, bytes]  # by path from its folder, with the file itself first

    @classmethod
    def read(cls, path: Path, most_bytes: int = MAX_BYTES) -> Self:
        """One file."""
        return cls(
            path=path, contents={path.name: read_bytes(path, most_bytes, "an experiment's input")}
        )

    @classmethod
    def read_code(cls, path: Path, with_data: bool = False) -> Self:
        """A Python file, and the modules beside it that it imports, directly or not.

        With `with_data`, also the files that it finds through `__file__`. A model needs those each
        time that it is built, so a run's folder must have them.
        """
        paths, contents, data = [path], {}, list[Path]()
        for source in paths:  # which grows as imports are found
            code = contents[source.relative_to(path.parent).as_posix()] = cls.read(source).content
            tree = parse(source, code)
            if with_data and b"__file__" in code:
                data += _named_files(tree, source.parent)
            for module in _imported_modules(tree):
                beside = [file for file in _files_of(module, path.parent) if file not in paths]
                if beside and not is_installed(module.partition(".")[0]):
                    paths += beside
        for file in data:
            contents[file.relative_to(path.parent).as_posix()] = cls.read(file).content
        return cls(path=path, contents=contents)

    @property
    def content(self) -> bytes:
        """The bytes of the file itself."""
        return self.contents[self.path.name]

    @property
    def sha256(self) -> str:
        """A hash of the contents that ignores line ends, which Git may have changed."""
        lines = (b"\n".join(content.splitlines()) for content in self.contents.values())
        return hashlib.sha256(b"\0".join(lines)).hexdigest()


def read_bytes(path: Path, most_bytes: int, too_large_for: str) -> bytes:
    """A user's file, or `BadInput` that says why it cannot be had."""
    try:
        if path.stat().st_size > most_bytes:
            raise BadInput(f"{path} is too large for {too_large_for}.")
        return path.read_bytes()
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def decode(path: Path, content: bytes) -> str:
    """The text of a settings or graph file."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def parse(path: Path, code: bytes) -> ast.Module:
    """The syntax tree of a user's code, or `BadInput` with the line of the mistake."""
    try:
        return ast.parse(code, str(path))
    except SyntaxError as error:
        raise BadInput(f"{path}, line {error.lineno or 1}: {error.msg}") from None


def _imported_modules(tree: ast.Module) -> Iterator[str]:
    """Every dotted name that the code's import statements could refer to."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _named_files(tree: ast.Module, folder: Path) -> list[Path]:
    """The files in or under a folder that the code's strings name, whole or in two parts."""
    names = [
        node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant)
        and isinstance(node.value, str)
        and _PLAIN_PATH.fullmatch(node.value)
    ]
    folders = [folder, *(folder / name for name in names if (folder / name).is_dir())]
    files = sorted({within / name for within in folders for name in names})
    return [file for file in files if file.is_file() and file.stat().st_size <= MAX_BYTES]


def _files_of(module: str, folder: Path) -> list[Path]:
    """The files in a folder that make up a module. A package is taken whole."""
    top, _, inner = module.partition(".")
    if (folder / top / "__init__.py").is_file():
        return sorted((folder / top).rglob("*.py"))
    if (folder / f"{top}.py").is_file():
        return [folder / f"{top}.py"]
    return _files_of(inner, folder / top) if inner else []  # a folder without an __init__.py


def is_installed(module: str) -> bool:
    """Whether a name is a library's, which a stray file beside the user's code must not hide."""
    borrowed = [folder for folder in sys.path if Path(folder).name == "site-packages"]
    folders = [*site.getsitepackages(), site.getusersitepackages(), *borrowed]
    found = PathFinder.find_spec(module, folders)
    return module == "fedrig" or module in sys.stdlib_module_names or found is not None
