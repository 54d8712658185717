"""Every random draw in a run is keyed, so that none depends on the order in which things happen."""

from hashlib import blake2b

import numpy as np


def keyed(
    seed: int, purpose: str, node: str = "", round: int = 0, inner: int = 0
) -> np.random.Generator:
    """A generator that is a function of its five keys and nothing else."""
    key = blake2b(f"{seed}/{purpose}/{node}/{round}/{inner}".encode(), digest_size=16)
    return np.random.default_rng(int.from_bytes(key.digest()))
