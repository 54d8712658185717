"""The cryptography under secure aggregation. `cryptography` and PyCryptodome do all of it.

A secret is 16 bytes, which is what Shamir's scheme takes there. Keys are derived from it.
"""

from collections.abc import Sequence

from Cryptodome.Protocol.SecretSharing import Shamir
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedrig.protocols.arrays import Array
from fedrig.protocols.messages.masking import MaskedUpdate
from fedrig.protocols.privacy.noise import KeyStream

SECRET_BYTES, KEY_BYTES = 16, 32
SEALED_BYTES = 2 * SECRET_BYTES + 16  # a share of each secret, and AES-GCM's tag
_NONCE = bytes(12)  # each key seals one message only


def _derived(secret: bytes, purpose: str) -> bytes:
    return HKDF(SHA256(), KEY_BYTES, None, f"fedrig {purpose}".encode()).derive(secret)


def private_key(secret: bytes) -> X25519PrivateKey:
    """The key that a secret stands for."""
    return X25519PrivateKey.from_private_bytes(_derived(secret, "private key"))


def agreed(own: X25519PrivateKey, theirs: bytes) -> bytes:
    """What two edges can both work out, and nobody else. Raises `ValueError` for a bad key."""
    return own.exchange(X25519PublicKey.from_public_bytes(theirs))


def are_keys(keys: Array) -> bool:
    """Whether anything can be agreed with each of these rows. A few values are no public key."""
    trial = private_key(bytes(SECRET_BYTES))
    try:
        return all(agreed(trial, key.tobytes()) for key in keys)
    except ValueError:
        return False


def add_mask(update: MaskedUpdate, secret: bytes, sign: int) -> None:
    """Adds or subtracts, in place, the mask that a secret stands for."""
    stream = KeyStream(_derived(secret, "mask"))
    stream.add_to(update.narrow, sign)
    stream.add_to(update.wide, sign)


def seal(secret: bytes, sender: str, text: bytes) -> bytes:
    """For the other edge that has this secret, by way of the aggregator."""
    return AESGCM(_derived(secret, f"shares from {sender}")).encrypt(_NONCE, text, None)


def unseal(secret: bytes, sender: str, text: bytes) -> bytes:
    """The inverse. Raises `InvalidTag` if it was changed on its way."""
    return AESGCM(_derived(secret, f"shares from {sender}")).decrypt(_NONCE, text, None)


def split(secret: bytes, needed: int, holders: int) -> list[bytes]:
    """A share for each holder. Fewer than `needed` of them say nothing of the secret."""
    return [share for _, share in Shamir.split(needed, holders, secret, False)]


def combine(shares: Sequence[tuple[int, bytes]]) -> bytes:
    """The secret, from enough shares, each with its place in the list that `split` gave."""
    return Shamir.combine([(place + 1, share) for place, share in shares], False)
