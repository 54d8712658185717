"""The user's own code, named as FILE.py:NAME: checking it, loading it, and blaming its lines."""

import ast
import os
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from fedrig.errors import BadInput, suggestion
from fedrig.protocols.config.frozen import FrozenFile, parse
from fedrig.protocols.config.importer import import_frozen
from fedrig.protocols.config.schema import CODE_KEYS, Experiment

GIVEN = "GIVEN"  # the name in the file that is written for an object: see `objects.py`


def split(spec: str) -> tuple[Path, str] | None:
    """The file and the name in FILE.py:NAME, or None for the name of a built-in."""
    file, _, name = spec.rpartition(":")
    return (Path(file), name) if file.endswith(".py") else None


def own_code(settings: Experiment) -> dict[str, FrozenFile]:
    """The user's code, by the setting that names each file."""
    return {key: settings.files[key] for key in CODE_KEYS if split(getattr(settings, key))}


def check(code: FrozenFile, name: str) -> None:
    """Raises `BadInput` unless the file defines the name, as far as shows without running it."""
    defined = set()
    for node in ast.walk(parse(code.path, code.content)):
        match node:
            case ast.FunctionDef(name=found) | ast.ClassDef(name=found):
                defined.add(found)
            case ast.Name(id=found, ctx=ast.Store()):
                defined.add(found)
            case ast.alias():
                defined.add(node.asname or node.name)
    if not defined & {name, "*"}:
        hint = suggestion(name, sorted(defined)) if defined else "The file defines nothing."
        raise BadInput(f'{code.path} does not define "{name}". {hint}')


def load(settings: Experiment, key: str) -> object:
    """The user's object that a setting names."""
    code, name = own_code(settings), getattr(settings, key).rpartition(":")[2]
    with blaming(code.values()), tensorflow_backend():
        module = import_frozen(code[key], code.values())
    if not hasattr(module, name):
        raise BadInput(f'{code[key].path} does not define "{name}" at its top level.')
    return getattr(module, name)


def choose[T](settings: Experiment, key: str, built_in: Mapping[str, T], kind: type[T]) -> T:
    """The built-in that a setting names, or the user's object, which must be of the same kind."""
    if not (own := split(spec := getattr(settings, key))):
        return built_in[spec]
    if not isinstance(found := load(settings, key), kind):
        what = f"The {key} that was given" if own[1] == GIVEN else f'"{own[1]}" in {own[0]}'
        hint = " Write Strategy(train=...)." if key == "strategy" and callable(found) else ""
        raise BadInput(f"{what} must be a fedrig.{kind.__name__}.{hint}")
    return found


@contextmanager
def tensorflow_backend() -> Iterator[None]:
    """If Keras is first imported in here, it uses TensorFlow whatever ~/.keras/keras.json says."""
    before = os.environ.get("KERAS_BACKEND")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop("KERAS_BACKEND", None)
        else:
            os.environ["KERAS_BACKEND"] = before


@contextmanager
def blaming(files: Iterable[FrozenFile]) -> Iterator[None]:
    """An error that passed through the user's files becomes bad input, at its last line there."""
    try:
        yield
    except BadInput:
        raise
    except Exception as error:
        sources = {
            str(file.path.parent / name): code
            for file in files
            for name, code in file.contents.items()
        }
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [
            (frame.filename, frame.lineno or 1) for frame in frames if frame.filename in sources
        ]
        if not theirs:
            raise
        path, number = theirs[-1]
        line = b"".join(sources[path].splitlines()[number - 1 : number]).decode(errors="replace")
        raise BadInput(
            f"{path}, line {number}: {line.strip()}\n{type(error).__name__}: {error}"
        ) from error
