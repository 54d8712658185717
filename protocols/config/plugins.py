"""The user's own code, named as FILE.py:NAME: finding it, loading it, and blaming its lines."""

import ast
import hashlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from fedrig.errors import BadInput, suggestion
from fedrig.protocols.config import plugins
from fedrig.protocols.config.schema import CODE_KEYS, Experiment

T = TypeVar("T")


def split(spec: str) -> tuple[Path, str] | None:
    """The file and the name in FILE.py:NAME, or None for the name of a built-in."""
    file, _, name = spec.rpartition(":")
    return (Path(file), name) if file.endswith(".py") else None


def _parsed(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), str(path))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except SyntaxError as error:
        raise BadInput(f"{path}, line {error.lineno or 1}: {error.msg}") from None


def check(path: Path, name: str) -> None:
    """What can be told without running the file: it parses, and it defines the name."""
    defined = set()
    for node in ast.walk(_parsed(path)):
        match node:
            case ast.FunctionDef(name=found) | ast.ClassDef(name=found):
                defined.add(found)
            case ast.Name(id=found, ctx=ast.Store()):
                defined.add(found)
            case ast.alias():
                defined.add(node.asname or node.name)
    if not defined & {name, "*"}:
        hint = suggestion(name, sorted(defined)) if defined else "The file defines nothing."
        raise BadInput(f'{path} does not define "{name}". {hint}')


def sources(path: Path) -> list[Path]:
    """The file, and the files and packages beside it that it imports, directly or not."""
    found = [path]
    for source in found:
        for node in ast.walk(_parsed(source)):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                modules = [node.module]
            for top in (path.parent / module.partition(".")[0] for module in modules):
                is_package = (top / "__init__.py").is_file()
                beside = sorted(top.rglob("*.py")) if is_package else [top.with_suffix(".py")]
                found += [file for file in beside if file.is_file() and file not in found]
    return found


def digest(path: Path) -> str:
    """A hash of the code that ignores line ends, which Git may have changed."""
    code = b"\0".join(b"\n".join(file.read_bytes().splitlines()) for file in sources(path))
    return hashlib.sha256(code).hexdigest()


def load(path: Path, name: str) -> object:
    """Runs the file, once per content, and returns the named object."""
    module_name = f"_fedrig_user_{digest(path)[:16]}"
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        try:
            with blaming([path]):
                exec(compile(path.read_bytes(), str(path), "exec"), module.__dict__)
        except BaseException:
            del sys.modules[module_name]
            raise
    if not hasattr(sys.modules[module_name], name):
        raise BadInput(f'{path} does not define "{name}" at its top level.')
    return getattr(sys.modules[module_name], name)


def choose(spec: str, built_in: Mapping[str, T], kind: type[T]) -> T:
    """The built-in of that name, or the user's object, which must be of the same kind."""
    if not (own := split(spec)):
        return built_in[spec]
    if not isinstance(found := load(*own), kind):
        raise BadInput(f'"{own[1]}" in {own[0]} must be a fedrig.{kind.__name__}.')
    return found


@contextmanager
def blaming(files: Iterable[Path]) -> Iterator[None]:
    """An error that passed through the user's files becomes bad input, at its last line there."""
    try:
        yield
    except BadInput:
        raise
    except Exception as error:
        theirs = {str(source) for file in files for source in sources(file)}
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in theirs]
        if not frames:
            raise
        raise BadInput(
            f"{frames[-1].filename}, line {frames[-1].lineno}: {frames[-1].line}\n"
            f"{type(error).__name__}: {error}"
        ) from error


def own_code(settings: Experiment) -> dict[str, Path]:
    """The user's files, by the setting that names each."""
    return {key: own[0] for key in CODE_KEYS if (own := plugins.split(getattr(settings, key)))}


def with_code(settings: Experiment, files: Mapping[str, Path | str]) -> Experiment:
    """The same experiment, with the user's code taken from other files."""
    names = {key: getattr(settings, key).rpartition(":")[2] for key in files}
    return settings.model_copy(update={key: f"{files[key]}:{names[key]}" for key in files})
