"""What a topology is written against: a node's few verbs, and the shape of a topology."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from fedrig.protocols.arrays import Array
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.base import M, Message
from fedrig.protocols.messages.control import Detail
from fedrig.protocols.messages.training import Examples, Model, Update
from fedrig.protocols.topologies.names import CLOUD, Role, with_role


class Missing(Exception):
    """What a program cannot do without did not come. Left uncaught, it ends this node's round."""


@dataclass(frozen=True)
class State:
    """All that a program carries from one round to the next."""

    held: Model | None = None  # the cloud starts with the first model, and the others with none
    memory: Mapping[str, Array] = field(default_factory=dict)

    @property
    def model(self) -> Model:
        if self.held is None:
            raise Missing("this node holds no model")
        return self.held

    def holding(self, model: Model) -> "State":
        return replace(self, held=model)


class Node(Protocol):
    """A node during one round. Lists of names are in node order, and leave out absent nodes."""

    name: str
    settings: Experiment
    round: int  # from 1
    edges: list[str]
    fogs: list[str]
    chosen: list[str]  # the edges sampled for this round, the same on every node
    newcomers: list[str]  # nodes that just came, or missed the end of the last round
    is_last_round: bool
    model_bits: int
    row_bits: int  # of all the rows that this node has put through training steps in this round

    def neighbours(self, role: Role, of: str | None = None) -> list[str]:
        """The nodes of a role that this node, or another, has links to."""

    def share(self, *edges: str) -> float:
        """How much these edges count in a mean. The shares of all edges add up to 1."""

    def random(self, purpose: str) -> np.random.Generator:
        """A generator keyed by the seed, the purpose, this node and this round."""

    def send(self, to: str | Iterable[str], topic: str, message: Message) -> None:
        """Queues a message, and returns at once. Use a topic once per pair and round."""

    async def gather(
        self, senders: Iterable[str], topic: str, kind: type[M], patience: int = 1
    ) -> dict[str, M]:
        """Waits for all senders, or for `patience` deadlines. Returns the sound messages."""

    async def receive(self, sender: str, topic: str, kind: type[M], patience: int = 1) -> M:
        """As `gather`, from one sender, and raises `Missing` if nothing sound came."""

    async def train(self, model: Model, inner: int = 0, effort: float = 1.0) -> Update:
        """Local training. `effort` is the part of the usual number of steps to take."""

    async def combine(self, updates: Iterable[Update], inner: int = 0) -> Update:
        """The strategy's mean of some updates, without its server step."""

    async def aggregate(self, model: Model, updates: Iterable[Update]) -> Model:
        """The next model: `combine`, then the strategy's server step. Once per round."""

    def examples(self) -> Examples:
        """This edge's training rows."""

    def pool(self, examples: Mapping[str, Examples]) -> None:
        """Makes the rows of these edges the ones that this node trains on."""

    async def round_trips(self, peers: Iterable[str]) -> dict[str, float]:
        """Measured seconds to each peer and back. A run that asks is not reproducible."""

    def load(self) -> float:
        """Measured use of this host's CPUs, from 0 to 1. A run that asks is not reproducible."""

    def log(self, event: str, **details: Detail) -> None:
        """Adds a line to the run's events."""


Program = Callable[[Node, State], Awaitable[State]]
Link = tuple[str, str]  # who dials, and who listens


@dataclass(frozen=True, kw_only=True)
class Topology:
    """One program per role, each a single round, and the links between the nodes.

    `links` is given the settings and the names of the nodes that are alive. It is asked again
    whenever a node is lost or comes back.
    """

    links: Callable[[Experiment, Sequence[str]], Iterable[Link]]
    edge: Program
    cloud: Program
    fog: Program | None = None
    holder: Role = "cloud"  # whose model is the result; if several hold one, their mean is
    trainer: Role = "edge"
    aggregators: tuple[Role, ...] = ("cloud",)  # empty if nothing is federated
    # Whether each server step sees every edge's update once, as control variates need.
    sees_all: Callable[[Experiment], bool] = lambda settings: False

    @property
    def is_local(self) -> bool:
        """Each edge is left with a model of its own, so those are the ones to judge."""
        return self.holder == "edge" and not self.aggregators

    def names(self, edges: int, fogs: int) -> list[str]:
        fog_names = [f"fog-{index}" for index in range(fogs if self.fog else 0)]
        return [CLOUD, *fog_names, *(f"edge-{index}" for index in range(edges))]


def rows_leave_edges(settings: Experiment, topology: Topology) -> str | None:
    """What in the experiment would send rows away from their edge, if anything."""
    if topology.trainer != "edge":
        return "this topology uploads them. Choose star, mesh, fog or local"
    if settings.augment == "gan" and settings.synthetic.pooled:
        return "a pooled GAN would need them. Unset synthetic.pooled"
    return None


def edges_to_cloud(settings: Experiment, names: Sequence[str]) -> list[Link]:
    return [(edge, CLOUD) for edge in with_role("edge", names) if CLOUD in names]


async def hand_out(node: Node, state: State) -> State:
    """The cloud's part in giving a first model to the newcomers among its neighbours."""
    linked = node.neighbours("fog") + node.neighbours("edge")
    node.send([name for name in linked if name in node.newcomers], "first", state.model.for_edges())
    return state


async def held_or_first(node: Node, state: State) -> Model:
    """The other part: the model that this node holds, or else the cloud's."""
    return state.held or await node.receive(CLOUD, "first", Model)
