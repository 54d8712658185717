"""Every random draw in a run is keyed, so that none depends on the order in which things happen."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b

import numpy as np


def keyed(
    seed: int, purpose: str, node: str = "", round: int = 0, inner: int = 0
) -> np.random.Generator:
    """A generator that is a function of its five keys and nothing else."""
    key = blake2b(f"{seed}/{purpose}/{node}/{round}/{inner}".encode(), digest_size=16)
    return np.random.default_rng(int.from_bytes(key.digest()))


def seed_global_generators(source: np.random.Generator) -> None:
    """For a user's code that draws from `np.random` or `random`, and not from what it is given.

    Building the model seeds those alike on every node, so all edges would draw the same "noise".
    """
    seed = int(source.integers(2**32))
    np.random.seed(seed)
    random.seed(seed)


@contextmanager
def keeping_global_generators() -> Iterator[None]:
    """Whatever is drawn or seeded inside, the global generators then go on where they were."""
    numpys, pythons = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)
