"""Secure aggregation, with no I/O: Bonawitz et al., "Practical Secure Aggregation for
Privacy-Preserving Machine Learning", on the sparse graph of Bell et al., "Secure Single-Server
Aggregation with (Poly)Logarithmic Overhead". Both are in their form for an aggregator that follows
the protocol.

Each pair of neighbouring edges agrees on a mask. One adds it to its update and the other subtracts
it, so the masks cancel in the sum. If an edge drops out, its masks no longer cancel, and the
aggregator must rebuild its key to take them away. But that edge may only be late, and its update
would then lie open. So each edge also adds a mask of its own. Both secrets are split among the
edge's neighbours beforehand, and they reveal one of the two, never both.

1. Keys. Each edge sends two public keys, and gets its neighbours'.
2. Shares. It splits both secrets, and sends each neighbour's shares sealed for that neighbour.
3. Masking. It masks its update with all the neighbours whose shares came, and sends it.
4. Unmasking. It hears whose updates came. For each of those it reveals its share of the own mask,
   and for each of the others its share of the key.

Every key is new for each sum, and comes from the operating system.
"""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from math import ceil, log2

import numpy as np
from cryptography.exceptions import InvalidTag

from fedrig.node.masking import fixed_point, secrets
from fedrig.node.masking.secrets import KEY_BYTES, SEALED_BYTES, SECRET_BYTES
from fedrig.protocols.arrays import Array
from fedrig.protocols.messages.masking import (
    FEWEST_IN_A_SUM,
    MaskedUpdate,
    NeighbourKeys,
    PublicKeys,
    RevealedShares,
    SealedShares,
    Survivors,
)
from fedrig.protocols.messages.training import Update
from fedrig.protocols.privacy.noise import KeyStream
from fedrig.protocols.topologies.names import in_order


class SumAbandoned(Exception):
    """The sum cannot be unmasked, or would not hide the updates in it."""


def neighbour_count(edges: int) -> int:
    """About 3 log₂ of the edges, or all the others if there are no more than that."""
    return min(edges - 1, 2 * ceil(1.5 * log2(edges)))


def shares_needed(neighbours: int) -> int:
    """To rebuild a secret: over half of its holders, who are an edge and its neighbours."""
    return (neighbours + 1) // 2 + 1


def _rows(parts: Iterable[bytes], *shape: int) -> Array:
    return np.frombuffer(b"".join(parts), np.uint8).reshape(-1, *shape)


def _is_like(array: Array, kind: type, *shape: int) -> bool:
    return bool(array.dtype == kind and array.shape == shape)


class Masker:
    """An edge's side of one sum. Each method is one step, and raises `SumAbandoned` if the
    aggregator has given up, or asks for what would not be safe."""

    def __init__(self, name: str, update: Update, trainable: int) -> None:
        self._name, self._update, self._trainable = name, update, trainable
        self._own_secret, self._key_secret = os.urandom(SECRET_BYTES), os.urandom(SECRET_BYTES)
        self._mask_key = secrets.private_key(self._key_secret)
        self._seal_key = secrets.private_key(os.urandom(SECRET_BYTES))
        self._neighbours: dict[str, tuple[bytes, bytes]] = {}  # the secret for seals, and their key
        self._held: dict[str, bytes] = {}  # shares of each one's own secret, and then of its key's
        self._part, self._least = 1.0, FEWEST_IN_A_SUM

    def keys(self) -> PublicKeys:
        """Step 1."""
        both = (key.public_key().public_bytes_raw() for key in (self._seal_key, self._mask_key))
        extras = fixed_point.extras_layout(self._update)
        return PublicKeys(keys=_rows(both, KEY_BYTES), share=self._update.share, extras=extras)

    def shares(self, given: NeighbourKeys) -> SealedShares:
        """Step 2."""
        names, needed = given.names, shares_needed(len(given.names))
        holders = in_order({self._name, *names})
        if len(holders) <= max(len(names), FEWEST_IN_A_SUM - 1) or not (
            _is_like(given.keys, np.uint8, len(names), 2, KEY_BYTES)
            and given.total_share >= self._update.share > 0
        ):
            raise SumAbandoned
        self._part, self._least = self._update.share / given.total_share, max(self._least, needed)
        own, key = (
            secrets.split(secret, needed, len(holders))
            for secret in (self._own_secret, self._key_secret)
        )
        pairs = dict(zip(holders, map(bytes.__add__, own, key, strict=True), strict=True))
        self._held[self._name], sealed = pairs[self._name], []
        for name, (for_seals, for_masks) in zip(names, given.keys, strict=True):
            secret = secrets.agreed(self._seal_key, for_seals.tobytes())
            self._neighbours[name] = secret, for_masks.tobytes()
            sealed.append(secrets.seal(secret, self._name, pairs[name]))
        return SealedShares(names=names, shares=_rows(sealed, SEALED_BYTES))

    def masked(self, given: SealedShares) -> MaskedUpdate:
        """Step 3."""
        try:
            for name, sealed in zip(given.names, given.shares, strict=True):
                self._held[name] = secrets.unseal(self._neighbours[name][0], name, sealed.tobytes())
        except KeyError, ValueError, InvalidTag:
            raise SumAbandoned from None
        if len(self._held) < self._least:
            raise SumAbandoned
        update = fixed_point.as_integers(self._update, self._trainable, self._part)
        secrets.add_mask(update, self._own_secret, 1)
        for name in self._held.keys() - {self._name}:
            secret = secrets.agreed(self._mask_key, self._neighbours[name][1])
            secrets.add_mask(update, secret, 1 if self._name < name else -1)
        return update

    def revealed(self, survivors: Survivors) -> RevealedShares:
        """Step 4. It forgets its shares, so that it cannot be asked for the other kind."""
        held, self._held = self._held, {}
        if self._name not in survivors.names or len(held.keys() & survivors.names) < self._least:
            raise SumAbandoned
        shares = (
            both[:SECRET_BYTES] if name in survivors.names else both[SECRET_BYTES:]
            for name, both in held.items()
        )
        return RevealedShares(shares=_rows(shares, SECRET_BYTES))


class Unmasker:
    """An aggregator's side of one sum. Each method takes what came from the edges in one step.

    An edge whose message is misshapen counts as one that dropped out. A method raises
    `SumAbandoned` if too few are left.
    """

    def __init__(self, trainable: int, size: int) -> None:
        self._trainable, self._statistics = trainable, size - trainable
        self._keys: dict[str, PublicKeys] = {}
        self._neighbours: dict[str, list[str]] = {}
        self._senders: dict[str, list[str]] = {}  # for each edge that sent shares: who sent it some
        self._summed: list[str] = []

    def neighbours(self, keys: Mapping[str, PublicKeys]) -> dict[str, NeighbourKeys]:
        """Step 1. The edges stand on a ring in secret random order, each linked to the nearest."""
        sound = {
            n: k
            for n, k in keys.items()
            if k.share and _is_like(k.keys, np.uint8, 2, KEY_BYTES) and secrets.are_keys(k.keys)
        }
        layouts = Counter(repr(each.extras) for each in sound.values())
        usual = max(layouts, key=layouts.__getitem__, default="")
        self._keys = {name: each for name, each in sound.items() if repr(each.extras) == usual}
        _need_enough(self._keys)
        ring = KeyStream.secret().generator().permutation(list(self._keys)).tolist()
        reach = ceil(neighbour_count(len(ring)) / 2)
        for at, name in enumerate(ring):
            near = {ring[(at + step) % len(ring)] for step in range(-reach, reach + 1)}
            self._neighbours[name] = in_order(near - {name})
        total = self._share_of(self._keys)
        return {
            name: NeighbourKeys(
                names=self._neighbours[name],
                keys=np.array([self._keys[other].keys for other in self._neighbours[name]]),
                total_share=total,
            )
            for name in self._keys
        }

    def forwarded(self, sent: Mapping[str, SealedShares]) -> dict[str, SealedShares]:
        """Step 2."""
        shares = {
            name: dict(zip(each.names, each.shares, strict=True))
            for name, each in sent.items()
            if each.names == self._neighbours[name]
            and _is_like(each.shares, np.uint8, len(each.names), SEALED_BYTES)
        }
        self._senders = {n: [o for o in self._neighbours[n] if o in shares] for n in shares}
        self._need_holders(shares)
        return {
            name: SealedShares(names=others, shares=np.array([shares[o][name] for o in others]))
            for name, others in self._senders.items()
        }

    def survivors(self, masked: Mapping[str, MaskedUpdate]) -> dict[str, Survivors]:
        """Step 3. It adds up the updates."""
        extras = next(iter(self._keys.values())).extras
        wide = fixed_point.wide_size(self._statistics, extras)
        sound = {
            name: each
            for name, each in masked.items()
            if _is_like(each.narrow, np.uint32, self._trainable)
            and _is_like(each.wide, np.uint64, wide)
        }
        self._need_holders(sound)
        self._need_one_piece(sound)
        self._summed = list(sound)
        narrow, wides = np.zeros(self._trainable, np.uint32), np.zeros(wide, np.uint64)
        for each in sound.values():
            narrow += each.narrow
            wides += each.wide
        self._total = MaskedUpdate(narrow=narrow, wide=wides)
        return {
            name: Survivors(names=[name, *filter(sound.__contains__, self._senders[name])])
            for name in sound
        }

    def unmasked(self, revealed: Mapping[str, RevealedShares]) -> Update:
        """Step 4: the mean of the updates that came."""
        found: dict[str, dict[str, bytes]] = {name: {} for name in self._senders}
        for holder, each in revealed.items():
            owners = [holder, *self._senders[holder]]
            if _is_like(each.shares, np.uint8, len(owners), SECRET_BYTES):
                for owner, share in zip(owners, each.shares, strict=True):
                    found[owner][holder] = share.tobytes()
        summed = set(self._summed)
        for name, shares in found.items():
            if name in summed:
                secrets.add_mask(self._total, self._rebuilt(name, shares), -1)
            elif others := summed.intersection(self._senders[name]):
                key = secrets.private_key(self._rebuilt(name, shares))
                for other in others:
                    secret = secrets.agreed(key, self._keys[other].keys[1].tobytes())
                    secrets.add_mask(self._total, secret, -1 if other < name else 1)
        share, extras = self._share_of(self._summed), next(iter(self._keys.values())).extras
        part = share / self._share_of(self._keys)
        weights, sums = fixed_point.from_integers(self._total, extras, part)
        return Update(weights=weights, share=share, edges=self._summed, extras=sums)

    def _share_of(self, names: Iterable[str]) -> float:
        return sum(self._keys[name].share for name in names)

    def _rebuilt(self, name: str, shares: Mapping[str, bytes]) -> bytes:
        holders = in_order([name, *self._neighbours[name]])
        placed = [(at, shares[holder]) for at, holder in enumerate(holders) if holder in shares]
        if len(placed) < (needed := shares_needed(len(holders) - 1)):
            raise SumAbandoned(f"half the neighbours of {name} dropped out")
        return secrets.combine(placed[:needed])

    def _need_holders(self, left: Collection[str]) -> None:
        """An edge goes on only while over half of those who hold its secrets do."""
        _need_enough(left)
        for name in left:
            near = self._neighbours[name]
            if 1 + sum(other in left for other in near) < shares_needed(len(near)):
                raise SumAbandoned(f"half the neighbours of {name} dropped out")

    def _need_one_piece(self, left: Collection[str]) -> None:
        """If the graph fell into pieces, the masks would cancel in each, and show its own sum."""
        reached = [next(iter(left))]
        seen = set(reached)
        for name in reached:  # which grows meanwhile
            new = [other for other in self._neighbours[name] if other in left and other not in seen]
            seen.update(new)
            reached += new
        if len(seen) < len(left):
            raise SumAbandoned("so many edges dropped out that the rest fell into groups")


def _need_enough(left: Collection[str]) -> None:
    if len(left) < FEWEST_IN_A_SUM:
        raise SumAbandoned(f"fewer than {FEWEST_IN_A_SUM} edges were left in the sum")
