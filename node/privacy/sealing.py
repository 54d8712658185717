"""Sealing what an edge keeps between rounds, where the coordinator must store it but not read it.

The key is made once for each user of a machine, and never leaves it. So a checkpoint's sealed parts
can be opened only where they were written.
"""

import io
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import platformdirs
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedrig.errors import BadInput
from fedrig.protocols.arrays import Array

SEALED = "sealed"
_NONCE_BYTES = 12


@cache
def _cipher() -> AESGCM:
    path = platformdirs.user_state_path("fedrig") / "checkpoint.key"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # Only its owner can read this file. Of nodes that race, the first to link it wins.
            with tempfile.NamedTemporaryFile(dir=path.parent) as new, suppress(FileExistsError):
                new.write(AESGCM.generate_key(256))
                new.flush()
                os.link(new.name, path)
        return AESGCM(path.read_bytes())
    except (OSError, ValueError) as error:
        raise BadInput(
            f"Cannot use {path} as the key that seals an edge's checkpoints: {error}. Set "
            "XDG_STATE_HOME to a folder that you can write in."
        ) from None


def sealed(name: str, arrays: Mapping[str, Any]) -> dict[str, Array]:
    """A node's arrays as one that tells nothing but their size."""
    if not arrays:
        return {}
    plain, nonce = io.BytesIO(), os.urandom(_NONCE_BYTES)
    np.savez(plain, **arrays)
    whole = nonce + _cipher().encrypt(nonce, plain.getbuffer(), name.encode())
    return {SEALED: np.frombuffer(whole, np.uint8)}


def unsealed(name: str, arrays: Mapping[str, Array]) -> Mapping[str, Array] | None:
    """The inverse, for arrays that are sealed. None if that was done with another key."""
    if SEALED not in arrays:
        return arrays
    whole = arrays[SEALED].tobytes()
    try:
        plain = _cipher().decrypt(whole[:_NONCE_BYTES], whole[_NONCE_BYTES:], name.encode())
    except InvalidTag, ValueError:
        return None
    with np.load(io.BytesIO(plain), allow_pickle=False) as file:
        return dict(file)
