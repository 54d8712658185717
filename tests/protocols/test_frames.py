import contextlib
import itertools
import pickle
import pickletools
import struct
import tracemalloc
from typing import Any

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedrig.errors import PeerError
from fedrig.protocols.arrays import Array
from fedrig.protocols.messages.base import LongText, Message
from fedrig.protocols.messages.training import Packet, Update
from fedrig.protocols.wire import header
from fedrig.protocols.wire.frames import MAX_HEADER_BYTES, MAX_PAYLOAD_BYTES, Decoder, encode


class Anything(Message):
    value: Any = None
    arrays: list[Array] = []
    text: LongText = ""


plain = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64)
    | st.floats(allow_nan=False)
    | st.text(max_size=20),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=8,
)
any_array = arrays.arrays(
    st.sampled_from(list(header.DTYPES.values())),
    arrays.array_shapes(min_dims=0, max_dims=3, min_side=0),
)
UPDATE = Update(weights=np.arange(5, dtype=np.float32), share=0.5, edges=["edge-0"])
PACKET = Packet(round=3, topic="update", body=UPDATE, sent=0.25)


def wire(message):
    return b"".join(encode(message).pieces)


def decode(*pieces):
    decoder, found = Decoder(), []
    for piece in pieces:
        while piece:
            room = decoder.buffer()
            count = min(len(room), len(piece))
            room[:count], piece = piece[:count], piece[count:]
            found += [message for message, _ in decoder.advance(count)]
    return found


def framed(pickled, payload=b""):
    return struct.pack("!4sIQ", b"FRG1", len(pickled), len(payload)) + pickled + payload


def fast_pickle(value):
    return header.dump(value)[0]


@given(plain, st.lists(any_array, max_size=3), st.text())
def test_what_is_sent_is_what_arrives(value, sent, text):
    [found] = decode(wire(Anything(value=value, arrays=sent, text=text)))
    assert (found.value, found.text) == (value, text)
    described = [[(a.dtype, a.shape, a.tobytes()) for a in side] for side in (sent, found.arrays)]
    assert described[0] == described[1]


def test_every_way_of_cutting_two_frames_in_two_or_into_single_bytes():
    stream = wire(PACKET) * 2
    cuts = [(stream[:at], stream[at:]) for at in range(len(stream))]
    for pieces in [*cuts, [bytes([byte]) for byte in stream]]:
        assert [wire(message) for message in decode(*pieces)] == [wire(PACKET)] * 2


@given(st.lists(st.integers(0, 700_000), max_size=6))
def test_large_arrays_survive_any_cuts(cuts):
    large = np.arange(40_000, dtype=np.int32)
    stream = wire(Anything(arrays=[large, large[::-1]])) * 2
    bounds = [0, *sorted(cuts), len(stream)]
    found = decode(*(stream[a:b] for a, b in itertools.pairwise(bounds)))
    assert [(m.arrays[0][-1], m.arrays[1][-1], m.arrays[1].sum()) for m in found] == [
        (39_999, 0, 799_980_000)
    ] * 2


def test_a_frame_knows_its_size_and_is_not_delivered_until_whole():
    assert encode(PACKET).size == len(wire(PACKET))
    assert decode(wire(PACKET)[:-1]) == []


def test_the_writer_uses_no_memo_even_for_a_repeated_object():
    shared = ["same"]
    names = {opcode.name for opcode, *_ in pickletools.genops(fast_pickle([shared, shared]))}
    assert names == {"PROTO", "EMPTY_LIST", "MARK", "BINUNICODE", "APPEND", "APPENDS", "STOP"}


def array_header(dtype, shape):
    return fast_pickle([dtype, *shape])[:-1] + b"Q."


@pytest.mark.parametrize(
    ("stream", "complaint"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "not a fedrig frame"),
        (struct.pack("!4sIQ", b"FRG1", MAX_HEADER_BYTES + 1, 0), "beyond the limit"),
        (struct.pack("!4sIQ", b"FRG1", 9, MAX_PAYLOAD_BYTES + 1), "beyond the limit"),
        (framed(pickle.dumps(print, 3)), "opcode 0x63"),
        (framed(b"\x80\x03Nr\xff\xff\xff\x07."), "opcode 0x72"),  # a huge memo index
        (framed(pickle.dumps([1], 5)), "agreed protocol"),
        (framed(b"\x80\x03" + b"]" * 5000 + b"a" * 4999 + b"."), "nests too deeply"),
        (framed(b"\x80\x03X\xff\xff\xff\x7fabc."), "not one whole value"),
        (framed(b"\x80\x03NN."), "not one whole value"),
        (framed(array_header("|O", [1]), b"12345678"), "not allowed"),
        (framed(array_header("<f4", [-1])), "not allowed"),
        (framed(array_header("<f4", [2**31, 2**31]), b"1234"), "more arrays than"),
        (framed(array_header("<f4", [1]), b"12345678"), "more bytes than"),
        (framed(fast_pickle(["NoSuchKind"])), "not valid"),
        (framed(fast_pickle(["Update", [1.0], 1, [], {}])), "not valid"),
        (framed(fast_pickle(["PeerLost"])), "not valid"),
        (framed(fast_pickle(["Heartbeat", 1])), "not valid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_frame_is_refused_before_memory_is_spent(stream, complaint):
    tracemalloc.start()
    try:
        with pytest.raises(PeerError, match=complaint):
            decode(stream)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_a_damaged_frame_is_a_peers_error_and_never_ours():
    stream, random, refused = wire(PACKET), np.random.default_rng(0), 0
    for _ in range(5000):
        damaged = bytearray(stream)
        for at in random.integers(len(stream), size=random.integers(1, 4)):
            damaged[at] = random.choice([*b"]}(aesuQNKX.\x00\x01\xff", random.integers(256)])
        refused += 1
        with contextlib.suppress(PeerError):
            decode(bytes(damaged))
            refused -= 1
    assert refused > 2500


@pytest.mark.parametrize("value", [{1, 2}, (1, 2), np.float32(1), np.array(["text"]), b"bytes"])
def test_what_the_reader_would_refuse_is_our_mistake_to_send(value):
    with pytest.raises(TypeError, match="cannot carry"):
        header.dump([value])


def test_numpy_numbers_in_typed_fields_become_plain_ones():
    packet = Packet(round=np.int64(2), topic="t", body=UPDATE, sent=np.float64(0.5))
    assert decode(wire(packet))[0].sent == 0.5
