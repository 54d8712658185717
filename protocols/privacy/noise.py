"""Random numbers for privacy, which nobody can work out from others that they have seen.

NumPy's generators are made to be quick, and their state can be solved for from their output. These
are AES-256 in counter mode. Its key comes from the operating system, or in a simulation from the
run's seed.
"""

import os
from hashlib import blake2b
from typing import Any, Self

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedrig.protocols.arrays import Floats, aligned_empty
from fedrig.protocols.config.schema import OWN_DATA, Experiment

_BLOCK = 32_768  # numbers made at a time, so that the work stays in the cache
_ZEROS = memoryview(bytes(8 * _BLOCK))


def has_secret_noise(settings: Experiment) -> bool:
    """Whether a run's ε is real, and not that of a simulation which the seed repeats."""
    return settings.secret_noise or settings.data == OWN_DATA


class KeyStream:
    """An endless stream of random numbers from one key of 32 bytes."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()

    @classmethod
    def secret(cls) -> Self:
        """One that nobody can repeat."""
        return cls(os.urandom(32))

    @classmethod
    def of(cls, settings: Experiment, *purpose: object) -> Self:
        """A secret one if the run calls for that, or else one keyed by the seed and a purpose."""
        if has_secret_noise(settings):
            return cls.secret()
        return cls(blake2b(repr((settings.seed, *purpose)).encode(), digest_size=32).digest())

    def words[T: np.generic](self, count: int, kind: type[T]) -> NDArray[T]:
        """Integers that are uniform over all that their type holds."""
        words = np.empty(count, kind)
        room = words.data.cast("B")
        for at in range(0, len(room), len(_ZEROS)):
            part = room[at : at + len(_ZEROS)]
            self._cipher.update_into(_ZEROS[: len(part)], part)
        return words

    def add_to(self, total: NDArray[Any], sign: int) -> None:
        """Adds or subtracts such integers in place, wrapping round."""
        combine = np.add if sign > 0 else np.subtract
        for at in range(0, len(total), _BLOCK):
            part = total[at : at + _BLOCK]
            combine(part, self.words(len(part), total.dtype.type), out=part)

    def normal(self, count: int, into: Floats | None = None) -> Floats:
        """Standard normal numbers, by Box and Muller's method, from 64 bits for each pair."""
        numbers = aligned_empty((count,), np.dtype(np.float32)) if into is None else into
        for at in range(0, count, _BLOCK):
            size = min(_BLOCK, count - at)
            half = (size + 1) // 2
            radii, angles = self.words(2 * half, np.int32).astype(np.float32).reshape(2, half)
            radii = np.sqrt(-2 * np.log((np.abs(radii) + 0.5) * np.float32(2**-31)))
            angles *= np.float32(np.pi * 2**-31)
            np.multiply(radii, np.cos(angles), out=numbers[at : at + half])
            numbers[at + half : at + size] = (radii * np.sin(angles))[: size - half]
        return numbers

    def generator(self) -> np.random.Generator:
        """For draws that are never shown to anybody, such as which patients are in a batch."""
        return np.random.default_rng(self.words(8, np.uint32))
