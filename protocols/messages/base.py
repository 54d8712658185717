"""The base of every typed message, and its conversion to and from plain values."""

from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, PlainValidator

_KINDS: dict[str, type[Message]] = {}  # by the name that is sent
_KIND_OF: dict[type[Message], str] = {}


class Message(BaseModel):
    """Subclass this to send something new. A kind of message is known by its class's name.

    Fields hold plain values, lists, dicts, other messages and NumPy arrays. An array
    that has been sent must not be changed afterwards, since sending only queues it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # A user's class may have the name of one of fedrig's, which must not be displaced.
        known = _KINDS.get(kind := cls.__name__)
        if known and known.__module__.startswith("fedrig.") and known.__module__ != cls.__module__:
            kind = f"user.{kind}"
        _KINDS[kind], _KIND_OF[cls] = cls, kind


@cache
def _fields_of(kind: type[Message]) -> list[str]:
    return list(kind.model_fields)


def to_plain(message: Message) -> list[object]:
    """Its kind, then its fields in their order. Names would double the work on a small one."""
    return [_KIND_OF[type(message)], *message.model_dump().values()]


def from_plain(value: object) -> Message:
    """The inverse of `to_plain`. Raises `ValueError` for anything that is not a valid message."""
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
