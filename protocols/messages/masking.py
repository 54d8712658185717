"""The messages of secure aggregation, in their order. `node/masking/protocol.py` explains them.

An aggregator that gives the sum up sends its next message with no names in it.
"""

from typing import Annotated, Literal

from pydantic import Field

from fedrig.protocols.arrays import Array
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.training import Amount

FEWEST_IN_A_SUM = 3  # of two, each edge could take its own update away and have the other's
MASKING_STEPS = 4  # in each of which an aggregator may wait one deadline


class ExtraLayout(Message):
    """The type and the shape of one of a strategy's extras."""

    name: str
    dtype: Literal["float32", "float64"]
    shape: list[Annotated[int, Field(ge=0)]]


type ExtrasLayout = list[ExtraLayout]


class PublicKeys(Message):
    """An edge has an update to send. Its two keys are for sealing shares, and for making masks."""

    keys: Array
    share: Amount
    extras: ExtrasLayout


class NeighbourKeys(Message):
    """Whom an edge is to mask its update with, and their keys."""

    names: list[str]
    keys: Array
    total_share: Amount  # of all the edges that have an update


class SealedShares(Message):
    """Shares of an edge's two secrets: to each of these neighbours, or from each."""

    names: list[str]
    shares: Array


class MaskedUpdate(Message):
    """An update as integers that look random: the trainable weights, and all else."""

    narrow: Array
    wide: Array


class Survivors(Message):
    """Of an edge and its neighbours, those whose masked updates came."""

    names: list[str]


class RevealedShares(Message):
    """For the edge itself, and for each neighbour that sent it shares: a share of one secret."""

    shares: Array
