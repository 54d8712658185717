"""Asynchronous training: FedBuff, of Nguyen et al., "Federated Learning with Buffered Asynchronous
Aggregation". With a buffer of 1 it is FedAsync, as that paper defines it.

A round is one server step. The cloud takes the `buffer` updates that come first, whichever model
they were trained on, and adds the mean of their changes to its latest model. A change that is τ
steps stale is multiplied by (1 + τ) to the power of −`staleness.exponent`. The other edges go on
training meanwhile, and `fraction` says how many do so at once.

Unlike the paper, edges count by their rows unless `weighting` is "equal", and an edge whose update
is in the buffer is replaced only when the step is taken. So no edge is twice in one buffer. The
last model is not handed out, since most edges are still training then.
"""

from fedrig.errors import BadInput
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.config.section import OwnSettings, Section, setting
from fedrig.protocols.messages.training import Model
from fedrig.protocols.topologies.base import Node, State, Topology
from fedrig.protocols.topologies.names import CLOUD
from fedrig.protocols.topologies.sampling import sample_size
from fedrig.protocols.topologies.shared_steps import edges_to_cloud


class StalenessOptions(Section):
    """The keys under `staleness`: how much of an update's change is used."""

    exponent: float = setting(
        0.5,
        "With --topology async, how strongly old updates are discounted. An update from a model "
        "that is τ server steps old is divided by (1 + τ) to this power.",
        ge=0,
        le=100,
    )
    scale: float = setting(
        1.0,
        "With --topology async, the server's learning rate: every update's change is multiplied by "
        "this.",
        gt=0,
        le=1000,
    )


class AsyncSettings(OwnSettings):
    """The keys that the asynchronous topology adds to an experiment."""

    buffer: int | None = setting(
        None,
        "With --topology async, how many updates the cloud collects for each new model. Default: "
        "half of the edges that train at once, up to 10.",
        ge=1,
    )
    staleness: StalenessOptions = setting(
        StalenessOptions.model_construct(), "How much old updates count, with --topology async."
    )


async def cloud(node: Node, state: State) -> State:
    """Sends the model to the edges that start now, and steps by the updates that come first."""
    model, options = state.model, AsyncSettings.of(node.settings).staleness
    node.send(node.chosen, "model", model.for_edges())
    taken = await node.gather_earliest(node.chosen, "update", buffer(node.settings), sent=model)
    updates = [
        each.onto(model, options.scale / (1 + each.staleness) ** options.exponent) for each in taken
    ]
    return state.holding(await node.aggregate(model, updates))


async def edge(node: Node, state: State) -> State:
    """Trains on the cloud's model, if it is to start now."""
    if node.is_chosen:
        model = await node.receive(CLOUD, "model", Model)
        node.send(CLOUD, "update", await node.train(model))
    return state


def buffer(settings: Experiment) -> int:
    """How many updates a server step takes. Raises `BadInput` if so many cannot come."""
    at_once = sample_size(settings.fraction, settings.edges or 1)
    size = AsyncSettings.of(settings).buffer or min(10, max(1, at_once // 2))
    if size > at_once:
        raise BadInput(
            f"A buffer of {size:,} cannot fill, as only {at_once:,} edge(s) train at once. Lower "
            "--buffer, or raise --edges or --fraction."
        )
    return size


ASYNC = Topology(
    links=edges_to_cloud,
    cloud=cloud,
    edge=edge,
    buffer=buffer,
    unsampled_edges_rest=True,
    settings=AsyncSettings,
)
TOPOLOGIES = {"async": ASYNC}
