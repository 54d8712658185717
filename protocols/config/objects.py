"""Lets a function, model or strategy that was made in a notebook stand wherever FILE.py:NAME can.

Nodes are processes of their own, so the object is written as a Python file. From there on it is
like any other file of the user's: frozen, sent to other hosts, and kept in the run's folder.

cloudpickle finds all that the object refers to. But it would store functions as bytecode, which
only this version of Python reads, and which names the notebook's cells, so that no two sessions
would give the same file. So each function whose source is known is written out as text, and the
pickle refers to that. An error is then also shown with its line.
"""

import ast
import base64
import dis
import functools
import io
import linecache
import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from fedrig.errors import BadInput
from fedrig.protocols.config.frozen import MAX_BYTES, FrozenFile, is_installed
from fedrig.protocols.config.plugins import GIVEN
from fedrig.protocols.config.schema import CODE_KEYS, PIPELINE_KEYS

_FILE = '''"""The {key} that was given as an object: its functions, and a pickle of the rest."""

import base64
import io
import pickle
import sys
import types

{functions}

class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name):
        inside = globals()[name].__code__.co_consts
        return [each for each in inside if isinstance(each, types.CodeType)][-1]

{guard}
{name} = _Unpickler(io.BytesIO(base64.b64decode({pickled!r}))).load()
'''
_GUARD = """
if sys.version_info[:2] != {version}:
    raise RuntimeError("part of it had no source, and is bytecode for Python {version}")
"""
_FROM_MODEL = """_described, _classes, _weights = {name}


def {name}(shape, n_classes):
    import keras

    try:
        model = keras.models.model_from_json(_described, _classes)
    except (TypeError, ValueError):
        from fedrig import BadInput

        raise BadInput(
            "Keras cannot make this model again from its description, as with a Lambda layer or an "
            "activation of your own. Give a function that builds it: build(shape, n_classes)."
        ) from None
    if _weights:
        model.set_weights(_weights)
    return model
"""


def is_object(key: str, value: object) -> bool:
    """Whether a setting's value is the user's code itself, and not a name for it."""
    is_chain = key in PIPELINE_KEYS and isinstance(value, list | tuple)
    return is_chain or (key in CODE_KEYS and (callable(value) or is_dataclass(value)))


def as_files(values: Mapping[str, object]) -> dict[str, FrozenFile]:
    """A file that defines `GIVEN`, for each setting whose value is an object."""
    return {key: _as_file(key, value) for key, value in values.items() if is_object(key, value)}


def _as_file(key: str, given: Any) -> FrozenFile:
    is_model = key == "model" and hasattr(given, "to_json")
    try:
        if is_model:
            given = given.to_json(), _own_classes(given), given.get_weights()
        pickler = _pickled(given)
    except (pickle.PicklingError, TypeError, NotImplementedError) as error:
        remedy = "Give a function that builds it" if is_model else "Make that inside a function"
        raise BadInput(
            f"The {key} cannot be sent to the nodes, which are processes of their own: "
            f"{error!s:.200}. {remedy}."
        ) from None
    text = _FILE.format(
        key=key,
        name=GIVEN,
        functions="".join(f"\n{source}\n\n" for source in pickler.sources),
        guard=_GUARD.format(version=sys.version_info[:2]) if pickler.has_bytecode else "",
        pickled=base64.b64encode(pickler.file.getvalue()).decode(),
    )
    content = (text + (_FROM_MODEL.format(name=GIVEN) if is_model else "")).encode()
    if len(content) > MAX_BYTES:
        raise BadInput(
            f"With all that it refers to, the {key} takes over {MAX_BYTES // 2**20} MB. Give a "
            "function that builds or loads its large parts."
        )
    path = Path(f"given_{key}.py").absolute()
    return FrozenFile(path=path, contents={path.name: content})


def _own_classes(layer: Any) -> dict[str, type]:
    """Those of a Keras model's layers that Keras itself does not have."""
    found = {} if _is_library(type(layer).__module__) else {type(layer).__name__: type(layer)}
    for inner in getattr(layer, "layers", ()):
        found |= _own_classes(inner)
    return found


def _is_library(module: str) -> bool:
    return module != "__main__" and is_installed(module.partition(".")[0])


def _pickled(given: object) -> _SourcePickler:
    """The user's own modules go with it, since the nodes could not import them."""
    registered = list[ModuleType]()
    try:
        while True:  # a module that is sent whole may refer to further ones
            pickler = _SourcePickler()
            pickler.dump(given)
            by_value = cloudpickle.list_registry_pickle_by_value()
            if not (more := sorted(pickler.own_modules - by_value)):
                return pickler
            for name in more:
                cloudpickle.register_pickle_by_value(sys.modules[name])
                registered.append(sys.modules[name])
    finally:
        for module in registered:
            cloudpickle.unregister_pickle_by_value(module)


class _SourcePickler(cloudpickle.Pickler):  # type: ignore[misc]  # cloudpickle has no types
    """Sets the functions' code aside as text, and notes which modules are the user's own."""

    def __init__(self) -> None:
        super().__init__(file := io.BytesIO())
        self.file, self.sources, self.has_bytecode = file, list[str](), False
        self.own_modules = set[str]()

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, functools._lru_cache_wrapper):  # which would go by its name alone
            return functools.cache, (value.__wrapped__,)
        return super().reducer_override(value)

    def persistent_id(self, value: object) -> str | None:
        if isinstance(value, ModuleType | FunctionType | type):
            module = value.__name__ if isinstance(value, ModuleType) else value.__module__
            if module in sys.modules and module != "__main__" and not _is_library(module):
                self.own_modules.add(module)
        if not isinstance(value, CodeType):
            return None
        if source := _source_of(value, name := f"_scope_{len(self.sources)}"):
            self.sources.append(source)
            return name
        self.has_bytecode = True
        return None


def _source_of(code: CodeType, scope: str) -> str | None:
    """The function's definition, inside one called `scope` that has its free variables.

    None if its source is gone, or is no longer what it was compiled from.
    """
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:
        return None
    for node in ast.walk(tree):
        if not isinstance(node, ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        decorators = getattr(node, "decorator_list", [])
        if min(each.lineno for each in (node, *decorators)) != code.co_firstlineno:
            continue
        outer: Any = ast.parse(f"def {scope}({', '.join(code.co_freevars)}): pass").body[0]
        if isinstance(node, ast.Lambda):
            outer.body = [ast.Expr(node)]
        else:  # if it calls itself, the name must mean what it meant
            node.decorator_list = []
            outer.body = (
                [node] if node.name in code.co_freevars else [ast.Global([node.name]), node]
            )
        module = ast.fix_missing_locations(ast.Module([outer], []))
        with suppress(SyntaxError):
            if _outline(_inner(_inner(compile(module, "", "exec")))) == _outline(code):
                return ast.unparse(module)
    return None


def _inner(code: CodeType) -> CodeType:
    return [each for each in code.co_consts if isinstance(each, CodeType)][-1]


def _outline(code: CodeType) -> object:
    """Each instruction and where it starts in the source. Equal for two compilations of one text.

    Their bytecode is not quite: a call through an imported module has a `PUSH_NULL` of its own,
    which also moves the jumps' targets.
    """

    def argument(step: dis.Instruction) -> object:
        if isinstance(step.argval, CodeType):
            return _outline(step.argval)
        return None if step.jump_target is not None else step.argval

    return code.co_freevars, [
        (step.opname, argument(step), step.positions and step.positions[::2])
        for step in dis.get_instructions(code)
        if step.opname not in ("PUSH_NULL", "EXTENDED_ARG")
    ]
