"""The base of every typed message, and the field types that carry arrays and long text."""

from functools import cache
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, PlainValidator

_KINDS: dict[str, type["Message"]] = {}


class Message(BaseModel):
    """Subclass this to send something new. A kind of message is known by its class's name.

    Fields hold plain values, lists, dicts, other messages and the array types below. An array
    that has been sent must not be changed afterwards, since sending only queues it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        known = _KINDS.get(cls.__name__)
        if known and known.__module__.startswith("fedrig.") and known.__module__ != cls.__module__:
            raise TypeError(f"fedrig has a message called {cls.__name__}. Choose another name.")
        _KINDS[cls.__name__] = cls


@cache
def _fields_of(kind: type[Message]) -> list[str]:
    return list(kind.model_fields)


def to_plain(message: Message) -> list[object]:
    """Its kind, then its fields in their order. Names would double the work on a small one."""
    return [type(message).__name__, *message.model_dump().values()]


def from_plain(value: object) -> Message:
    match value:
        case Message():
            return value
        case [str(kind), *values] if known := _KINDS.get(kind):
            return known.model_validate(dict(zip(_fields_of(known), values, strict=True)))
    raise ValueError("not a known kind of message")


def _decoded(value: object) -> object:
    return value.tobytes().decode() if isinstance(value, np.ndarray) else value


AnyMessage = Annotated[Message, PlainValidator(from_plain), PlainSerializer(to_plain)]
# Travels in the payload, so that it does not count against the header's limit.
LongText = Annotated[
    str,
    BeforeValidator(_decoded),
    PlainSerializer(lambda text: np.frombuffer(text.encode(), np.uint8)),
]


M = TypeVar("M", bound=Message)
