"""How a node gets its certificate: the one connection on which only the server has one.

The node checks the authority's fingerprint, and only then proves the secret. No pickle is read
here: the request has a fixed size, and the answer is a certificate, a refusal or, to a node that
only asks about the run, its `RunNotice` as JSON.
"""

import asyncio
import base64
import binascii
import hashlib
import secrets
import ssl
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Self, cast

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from fedrig.errors import BadInput
from fedrig.protocols.wire.certificates import Authority, Credentials, bare_context
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.notice import SAME_VERSION, RunNotice

JOIN_CODE = "FEDRIG_JOIN_CODE"  # the environment variable that may hold one
CODE_PART_BYTES = 10  # 80 bits each of secret and fingerprint: short enough to read out
REQUEST = struct.Struct(f"!{CODE_PART_BYTES}s32s32s")  # secret, wanted name, public key
ANSWER = struct.Struct("!BH")  # one of the outcomes below, and the length of what follows
REFUSED, GRANTED, NO_FREE_PLACE, NOTICE = range(4)
JUST_ASKING = "?"  # in place of a name
TICKET_MARK = "~"  # may follow the name, and then a ticket: see `Membership.enrol`
JOINING_AT_ONCE = 32  # of one process's nodes, so that no handshake waits behind thousands
HANDSHAKE_SECONDS = 60  # a hundred nodes may be starting on two cores


class Refused(Exception):
    """The coordinator and a node did not accept each other."""


class NoFreePlace(Refused):
    """The name that a node wants, or every name, is taken. That may change once a node is lost."""


class WrongCode(Refused):
    """The secret half of the join code is not this run's."""


class OtherRun(WrongCode):
    """The run at this address is not the one that the join code is for."""


def _fingerprint(certificate: bytes) -> bytes:
    return hashlib.sha256(certificate).digest()[:CODE_PART_BYTES]


@dataclass(frozen=True)
class JoinCode:
    """What lets a node into a run: a secret to prove, and the coordinator's fingerprint."""

    secret: bytes = field(repr=False)
    fingerprint: bytes

    def spelled(self) -> str:
        """As it is shown and typed: eight groups of four."""
        letters = base64.b32encode(self.secret + self.fingerprint).decode()
        return "-".join(letters[at : at + 4] for at in range(0, len(letters), 4))

    @classmethod
    def read(cls, text: str) -> Self:
        """Accepts a code as people type it: any case, dashes or spaces, 0 for O and 1 for I."""
        try:
            letters = "".join(text.replace("-", " ").split())
            raw = base64.b32decode(letters, casefold=True, map01="I")
        except binascii.Error, ValueError:
            raw = b""
        if len(raw) != 2 * CODE_PART_BYTES:
            raise BadInput("That is not a join code. One has 8 groups of 4 letters and digits.")
        return cls(raw[:CODE_PART_BYTES], raw[CODE_PART_BYTES:])


class Registrar:
    """A run's authority and join code, both derived from one random `seed`."""

    def __init__(self, seed: bytes | None = None) -> None:
        material = hashlib.sha512(seed or secrets.token_bytes(32)).digest()
        self.authority = Authority(Ed25519PrivateKey.from_private_bytes(material[:32]))
        certificate = self.authority.credentials.certificate
        self.code = JoinCode(material[-CODE_PART_BYTES:], _fingerprint(certificate))

    def answer(
        self, request: bytes, assign: Callable[[str], str], notice: RunNotice | None = None
    ) -> bytes:
        """`assign` turns the wanted name into the granted one, or raises `Refused`."""
        secret, padded, key = REQUEST.unpack(request)
        wanted = padded.rstrip(b"\0").decode(errors="replace")
        try:
            if not secrets.compare_digest(secret, self.code.secret):
                raise Refused("The join code is wrong. Check its first four groups.")
            if notice and wanted == JUST_ASKING:
                outcome, body = NOTICE, notice.model_dump_json().encode()
            else:
                public = Ed25519PublicKey.from_public_bytes(key)
                outcome, body = GRANTED, self.authority.sign(assign(wanted), public)
        except Refused as refusal:
            outcome = NO_FREE_PLACE if isinstance(refusal, NoFreePlace) else REFUSED
            body = str(refusal).encode()
        return ANSWER.pack(outcome, len(body)) + body


class EnrolmentProtocol(asyncio.BufferedProtocol):
    """Answers one request from a client that has no certificate, and hangs up."""

    def __init__(self, answer: Callable[[bytes], bytes]) -> None:
        self._answer = answer
        self._request, self._filled = bytearray(REQUEST.size + 1), 0  # a byte more is too long

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._timer = asyncio.get_running_loop().call_later(
            HANDSHAKE_SECONDS, self._transport.abort
        )

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()

    def get_buffer(self, sizehint: int) -> memoryview:
        return memoryview(self._request)[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        if self._filled > REQUEST.size:
            self._transport.abort()
        elif self._filled == REQUEST.size:
            self._transport.write(self._answer(bytes(self._request[:-1])))
            self._transport.close()


@cache
def _trusting_context() -> ssl.SSLContext:
    context = bare_context(server=False)
    context.verify_mode = ssl.CERT_NONE  # `enrol` checks the authority's fingerprint in its place
    return context


async def enrol(address: Address, code: JoinCode, wanted_name: str) -> Credentials:
    """Makes a key that never leaves this process, and has the coordinator certify it."""
    key = Ed25519PrivateKey.generate()
    _, authority, outcome, body = await _request(address, [code], wanted_name, key)
    if outcome != GRANTED:
        raise NoFreePlace(body.decode(errors="replace"))
    return Credentials(key, body, authority)


async def ask_about_run(address: Address, codes: Sequence[JoinCode]) -> tuple[JoinCode, RunNotice]:
    """Which of the codes is that of the run at this address, and its notice. It takes no place."""
    code, _, outcome, body = await _request(
        address, codes, JUST_ASKING, Ed25519PrivateKey.generate()
    )
    if outcome == GRANTED:
        raise Refused(f"{address} answers predictions, and is no run that a node could join.")
    try:
        return code, RunNotice.model_validate_json(body)
    except ValueError:
        raise Refused(f"The coordinator has another version of fedrig. {SAME_VERSION}.") from None


async def _request(
    address: Address, codes: Sequence[JoinCode], wanted: str, key: Ed25519PrivateKey
) -> tuple[JoinCode, bytes, int, bytes]:
    """The code that fits the coordinator, its certificate, and its answer's outcome and body."""
    async with asyncio.timeout(HANDSHAKE_SECONDS):
        reader, writer = await asyncio.open_connection(*address, ssl=_trusting_context())
        try:
            authority = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
            code = {each.fingerprint: each for each in codes}.get(_fingerprint(authority))
            if not code:
                raise OtherRun(
                    f"The run at {address} is not the one that this join code is for. "
                    "Check the address and the code's last four groups."
                )
            public = key.public_key().public_bytes_raw()
            writer.write(REQUEST.pack(code.secret, wanted.encode(), public))
            outcome, length = ANSWER.unpack(await reader.readexactly(ANSWER.size))
            body = await reader.readexactly(length)
        except asyncio.IncompleteReadError as error:
            raise ConnectionError("the coordinator hung up") from error
        finally:
            writer.transport.abort()
    if outcome == REFUSED:
        raise WrongCode(body.decode(errors="replace"))
    return code, authority, outcome, body
