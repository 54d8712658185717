"""What a topology is written against: a node's few verbs, and the shape of a topology."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from fedrig.protocols.arrays import Array, Floats
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.config.section import OwnSettings
from fedrig.protocols.events.stream import Detail
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.training import Examples, Model, Update
from fedrig.protocols.topologies.names import CLOUD, Role, node_names


class Missing(Exception):
    """What a program cannot do without did not come. Left uncaught, it ends this node's round."""


@dataclass(frozen=True)
class State:
    """All that a program carries from one round to the next."""

    held: Model | None = None  # the cloud starts with the first model, and the others with none
    memory: Mapping[str, Array] = field(default_factory=dict)

    @property
    def model(self) -> Model:
        """The model that is held. Raises `Missing` if there is none."""
        if self.held is None:
            raise Missing("this node holds no model")
        return self.held

    def holding(self, model: Model) -> State:
        """The same state with this model."""
        return replace(self, held=model)


@dataclass(frozen=True)
class Buffered:
    """An update that `Node.gather_earliest` has taken. It may be from an older model.

    Attributes:
        staleness: How many rounds ago its edge was sent that model.
        base: That model's weights.
        trainable: How many of them are trainable. The rest are running statistics.
    """

    update: Update
    staleness: int
    base: Floats
    trainable: int

    def onto(self, model: Model, weight: float = 1.0) -> Update:
        """The update as if its edge had started from this model, with its change times `weight`.

        Running statistics move towards the edge's own, since a change could make a variance
        negative.
        """
        if weight == 1 and not self.staleness:
            return self.update
        cut, own, now = self.trainable, self.update.weights, model.weights
        moved = np.concatenate(
            [
                now[:cut] + np.float32(weight) * (own[:cut] - self.base[:cut]),
                now[cut:] + np.float32(min(weight, 1)) * (own[cut:] - now[cut:]),
            ]
        )
        return self.update.model_copy(update={"weights": moved})


class Node(Protocol):
    """A node during one round. Lists of names are in node order, and leave out absent nodes."""

    name: str
    settings: Experiment
    round: int  # from 1
    is_chosen: bool  # whether this node is in `chosen`
    is_last_round: bool
    model_bits: int
    update_bits: int  # the same as an update is sent: compressed, and without local layers
    row_bits: int  # of all the rows that this node has put through training steps in this round

    @property
    def edges(self) -> list[str]:
        """All edges."""

    @property
    def fogs(self) -> list[str]:
        """All fogs."""

    @property
    def chosen(self) -> list[str]:
        """The edges sampled for this round, the same on every node."""

    @property
    def newcomers(self) -> list[str]:
        """The nodes that just came, or missed the end of the last round."""

    def neighbours(self, role: Role, of: str | None = None) -> list[str]:
        """The nodes of a role that this node, or another, has links to."""

    def share(self, *edges: str) -> float:
        """How much these edges count in a mean. The shares of all edges add up to 1."""

    def random(self, purpose: str) -> np.random.Generator:
        """A generator keyed by the seed, the purpose, this node and this round."""

    def send(
        self,
        to: str | Iterable[str],
        topic: str,
        message: Message,
        *,
        since: Model | None = None,
        lossless: bool = False,
    ) -> None:
        """Queues a message, and returns at once. Use a topic once per pair and round.

        Updates, and models that go to edges, are compressed as the settings say, unless `lossless`.
        `since` is a model that both ends hold, from which an update is then sent as a change.
        """

    async def gather[M: Message](
        self,
        senders: Iterable[str],
        topic: str,
        kind: type[M],
        patience: int = 1,
        *,
        since: Model | None = None,
    ) -> dict[str, M]:
        """Waits for all senders, or for `patience` deadlines. Returns the sound messages.

        `since` is the model that the senders gave to `send`.
        """

    async def gather_updates(self, edges: Iterable[str], topic: str) -> list[Update]:
        """As `gather`, for edges' updates that are only to be passed to `combine` or `aggregate`.

        Where the strategy takes their mean, they are summed as they arrive, and come back as one.
        With `selection = "surplus"`, the wait ends once enough of them are in.
        """

    async def gather_earliest(
        self, edges: Iterable[str], topic: str, count: int, *, sent: Model
    ) -> list[Buffered]:
        """For asynchronous training: the `count` updates that come first, or all by the deadline.

        `edges` are those that were just `sent` a model. Updates that are not taken stay
        outstanding, and are among those of this topic's next call, in a later round. Until its
        update is taken, an edge is not chosen again.
        """

    async def receive[M: Message](
        self,
        sender: str,
        topic: str,
        kind: type[M],
        patience: int = 1,
        *,
        since: Model | None = None,
    ) -> M:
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

    def charge(self, seconds: float) -> None:
        """Puts CPU seconds of the program's own computing on the modelled clock."""

    def log(self, event: str, **details: Detail) -> None:
        """Adds a line to the run's events."""


Program = Callable[[Node, State], Awaitable[State]]
Link = tuple[str, str]  # who dials, and who listens


def _four_deadlines_for_each_node(settings: Experiment) -> int:
    return 4 * (1 + settings.fogs + (settings.edges or 0))


@dataclass(frozen=True, kw_only=True)
class Topology:
    """How nodes are linked, and what each role does in one round.

    Attributes:
        links: Given the settings and the names of the nodes that are alive, lists the links. It is
            asked again whenever a node is lost or comes back.
        edge, cloud, fog: Each role's program for one round. Without `fog`, there are no fogs.
        holder: The role whose model is the run's result. If several nodes hold one, their mean is.
        trainer: The role that takes training steps.
        aggregators: The roles that combine updates. Empty if nothing is federated.
        sees_all: Whether each server step sees every edge's update once, as control variates need.
        fewest_updates: The fewest that any aggregator's result is made of, if not all edges'.
        is_new_until_counted: An edge stays among `Node.newcomers` until the cloud has counted it as
            a participant. For programs in which a newcomer sends something once.
        unsampled_edges_rest: The program of an edge that is not in `Node.chosen` does nothing,
            except in the last round if there is no `buffer`. It is then not run, and costs nothing.
        sums_updates: An edge sends each update to one node, which takes it by `gather_updates`.
            Secure aggregation and edge-level privacy need that.
        buffer: If it is asynchronous, how many updates a round takes by `gather_earliest`.
        trainings: How often an edge trains in a round at most. Privacy plans for that.
        longest_round: The most deadlines that a round's waits can add up to. A node that is still
            in its program an hour after that is taken to hang, and is dropped.
        notes: Anything that the user should be told about these settings before the run.
        settings: The keys that a built-in topology adds. Your own reads `settings.options`.
    """

    links: Callable[[Experiment, Sequence[str]], Iterable[Link]]
    edge: Program
    cloud: Program
    fog: Program | None = None
    holder: Role = "cloud"
    trainer: Role = "edge"
    aggregators: tuple[Role, ...] = ("cloud",)
    sees_all: Callable[[Experiment], bool] = lambda settings: False
    fewest_updates: Callable[[Experiment], int] | None = None
    is_new_until_counted: bool = False
    unsampled_edges_rest: bool = False
    sums_updates: bool = False
    buffer: Callable[[Experiment], int] | None = None
    trainings: Callable[[Experiment], int] = lambda settings: 1
    longest_round: Callable[[Experiment], int] = _four_deadlines_for_each_node
    notes: Callable[[Experiment], Iterable[str]] = lambda settings: ()
    settings: type[OwnSettings] | None = None

    @property
    def is_local(self) -> bool:
        """Whether each edge is left with a model of its own, which is then the one to judge."""
        return self.holder == "edge" and not self.aggregators

    def names(self, edges: int, fogs: int) -> list[str]:
        """The names of all nodes, in node order."""
        return node_names(edges, fogs if self.fog else 0)

    def starts_with_model(self, name: str) -> bool:
        """Whether a node makes the first model itself. The others are sent one."""
        return name == CLOUD or self.is_local

    def program(self, role: Role) -> Program:
        """The program of a role that this topology has."""
        program = {"edge": self.edge, "fog": self.fog, "cloud": self.cloud}[role]
        assert program
        return program
