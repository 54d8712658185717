"""A frame's header: a pickle of plain values, read without trusting its writer.

Arrays stay outside the pickle. Each is named in it by a persistent id, `[dtype, *shape]`.
"""

import io
import math
import pickle
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fedrig.errors import PeerError
from fedrig.protocols.arrays import aligned_empty

MAX_DEPTH = 12  # the deepest message nests 9 levels
MAX_ARRAYS = 32_768  # a model is one array, and for a robust rule a fog passes on every edge's
MAX_DIMENSIONS = 4
_FLOATS, _INTEGERS = ("<f2", "<f4", "<f8"), ("|i1", "<i2", "<i4", "<i8", "|u1", "<u2", "<u4", "<u8")
DTYPES = {code: np.dtype(code) for code in (*_FLOATS, *_INTEGERS, "|b1")}

# Opcodes that push one value, with the length of their argument. There is no memo opcode, since
# nine bytes of those can claim a gigabyte, and none that names a class or a function.
_SCALARS = {
    pickle.NONE[0]: 0,
    pickle.NEWTRUE[0]: 0,
    pickle.NEWFALSE[0]: 0,
    pickle.BININT1[0]: 1,
    pickle.BININT2[0]: 2,
    pickle.BININT[0]: 4,
    pickle.BINFLOAT[0]: 8,
}
_TEXT, _LONG, _MARK = pickle.BINUNICODE[0], pickle.LONG1[0], pickle.MARK[0]
_CONTAINERS = pickle.EMPTY_LIST + pickle.EMPTY_DICT
_FILL_FROM_MARK = pickle.APPENDS + pickle.SETITEMS
_FILL_ONE = {pickle.APPEND[0]: 1, pickle.SETITEM[0]: 2}
_PROTOCOL = 3  # the last one without pickle's own framing, which has lengths of its own
_OPENING = pickle.PROTO + bytes([_PROTOCOL])
_PLAIN = frozenset({type(None), bool, int, float, str, list, dict})


def can_carry(array: NDArray[Any]) -> bool:
    """Whether a frame may hold an array of this type, with so many axes."""
    return array.dtype.str in DTYPES and array.ndim <= MAX_DIMENSIONS


class _Writer(pickle.Pickler):
    """Pickles plain values, and sets arrays aside."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, _PROTOCOL)
        self.fast = True  # writes no memo opcodes
        self.arrays: list[NDArray[Any]] = []

    def persistent_id(self, value: object) -> list[object] | None:
        if type(value) in _PLAIN:
            return None
        if not isinstance(value, np.ndarray) or value.dtype.str not in DTYPES:
            raise TypeError(f"a message cannot carry {value!r:.60}")
        self.arrays.append(value)
        return [value.dtype.str, *value.shape]


class _Reader(pickle.Unpickler):
    """Unpickles plain values, and makes room for the arrays that they name."""

    def __init__(self, header: bytes, payload_bytes: int) -> None:
        super().__init__(io.BytesIO(header))
        self.unclaimed = payload_bytes
        self.arrays: list[NDArray[Any]] = []

    def find_class(self, module: str, name: str) -> NoReturn:
        raise PeerError("a header names a class or function")

    def persistent_load(self, described: Any) -> NDArray[Any]:
        match described:
            case [str(code), *shape] if (
                code in DTYPES
                and len(shape) <= MAX_DIMENSIONS
                and all(type(length) is int and 0 <= length < 2**32 for length in shape)
            ):
                self.unclaimed -= math.prod(shape) * DTYPES[code].itemsize
                if self.unclaimed < 0 or len(self.arrays) == MAX_ARRAYS:
                    raise PeerError("a header describes more arrays than its frame holds")
                self.arrays.append(aligned_empty(tuple(shape), DTYPES[code]))
                return self.arrays[-1]
        raise PeerError("a header describes an array of a type or shape that is not allowed")


def dump(value: object) -> tuple[bytes, list[NDArray[Any]]]:
    """The header for a value, and the arrays that follow it, in order."""
    file = io.BytesIO()
    writer = _Writer(file)
    writer.dump(value)
    return file.getvalue(), writer.arrays


def load(header: bytes, payload_bytes: int) -> tuple[object, list[NDArray[Any]]]:
    """The value in a header, and its arrays, still to be filled from the payload."""
    try:
        _check_opcodes(header)
        reader = _Reader(header, payload_bytes)
        value = reader.load()
    except (pickle.UnpicklingError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise PeerError(f"a header is malformed ({error})") from error
    if reader.unclaimed:
        raise PeerError("a frame holds more bytes than its header describes")
    return value, reader.arrays


def _check_opcodes(header: bytes) -> None:
    """Walks the opcodes, keeping for each value on the unpickler's stack how deeply it nests."""
    if not header.startswith(_OPENING) or not header.endswith(pickle.STOP):
        raise PeerError("a header is not a pickle of the agreed protocol")
    depths: list[int] = []
    marks: list[int] = []
    at, stop = len(_OPENING), len(header) - 1
    while at < stop:
        opcode = header[at]
        at += 1
        if opcode == _TEXT:
            at += 4 + int.from_bytes(header[at : at + 4], "little")
            depths.append(0)
        elif opcode in _SCALARS:
            at += _SCALARS[opcode]
            depths.append(0)
        elif opcode in _CONTAINERS:
            depths.append(1)
        elif opcode == _MARK:
            marks.append(len(depths))
        elif opcode in _FILL_FROM_MARK or opcode in _FILL_ONE:
            first = len(depths) - _FILL_ONE[opcode] if opcode in _FILL_ONE else marks.pop()
            deepest = 1 + max(depths[first:], default=0)
            del depths[first:]
            depths[-1] = max(depths[-1], deepest)
            if deepest > MAX_DEPTH:
                raise PeerError("a header nests too deeply")
        elif opcode == _LONG and header[at] <= 9:
            at += 1 + header[at]
            depths.append(0)
        elif opcode != pickle.BINPERSID[0]:
            raise PeerError(f"a header uses the pickle opcode {opcode:#04x}, which is not allowed")
    if at != stop or marks or len(depths) != 1:
        raise PeerError("a header is not one whole value")
