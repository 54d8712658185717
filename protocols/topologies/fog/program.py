"""The fog: "FedHealthFog: A federated learning-enabled approach towards healthcare analytics over
fog computing platform". Its equations are in `costs.py`.

Edges train under their nearest fog for `fog_rounds` inner rounds. The cloud then elects one fog
to make the global model, or makes it itself. Fogs count by their rows, unless `fog.weighting` is
"equal", which is the paper's Eq. 5. While every fog is lost, the edges and the cloud form a star.
"""

from collections.abc import Sequence
from itertools import combinations, count
from math import inf

import numpy as np

from fedrig.protocols.arrays import Array, Floats
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.emulation.links import link_between
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.training import FEWEST_TO_OUTVOTE, Model, Update, UpdateBundle
from fedrig.protocols.topologies.base import Link, Node, State, Topology
from fedrig.protocols.topologies.fog import costs
from fedrig.protocols.topologies.fog.costs import Bid
from fedrig.protocols.topologies.fog.masking import with_enough_to_mask
from fedrig.protocols.topologies.fog.settings import FogSettings
from fedrig.protocols.topologies.names import CLOUD, in_order, with_role
from fedrig.protocols.topologies.shared_steps import edges_to_cloud, hand_out, held_or_first
from fedrig.protocols.topologies.star import STAR


class Elected(Message):
    """The cloud's word on who makes this round's global model."""

    aggregator: str
    fogs: list[str]  # those that it is to hear from
    state: dict[str, Array] = {}  # the strategy's state goes with the role


async def edge(node: Node, state: State) -> State:
    """Trains under its fog, once for each inner round."""
    if node.neighbours("cloud"):
        return await STAR.edge(node, state)
    own = FogSettings.of(node.settings)
    limits = own.fog
    charge = float(state.memory["battery"]) if "battery" in state.memory else limits.battery_joules
    for own_fog in node.neighbours("fog"):
        if node.is_chosen:
            effort = spare_effort(node, charge) if limits.resource_aware else 1.0
            for inner in range(own.fog_rounds):
                model = await node.receive(own_fog, f"model {inner}", Model, patience=2)
                node.send(own_fog, f"update {inner}", await node.train(model, inner, effort))
            uploaded = own.fog_rounds * node.update_bits
            charge -= costs.edge_joules(node.settings, node.name, own_fog, node.row_bits, uploaded)
        if node.is_last_round:
            state = state.holding(await node.receive(own_fog, "final", Model, patience(node, 4)))
    return State(state.held, {"battery": np.array(max(charge, 0.0))})


async def fog(node: Node, state: State) -> State:
    """Aggregates its edges, bids, and then makes the global model or sends its part to who does."""
    model = await held_or_first(node, state)
    clients = in_order(set(node.neighbours("edge")).intersection(node.chosen))
    regional = Update(weights=model.weights, share=0)
    for inner in range(FogSettings.of(node.settings).fog_rounds):
        for edges, weights in starting_points(clients, regional):
            node.send(edges, f"model {inner}", Model(weights=weights, hints=model.hints))
        if updates := await node.gather_updates(clients, f"update {inner}"):
            regional = await node.combine(updates, inner)  # Eq. 4

    if isinstance(regional, UpdateBundle):
        regional = regional.parts_only()
    node.send(CLOUD, "bid", await bid(node, len(clients)))
    for attempt in count():  # a second one only if the elected fog is lost
        elected = await node.receive(CLOUD, f"elected {attempt}", Elected, patience(node, 2))
        if elected.aggregator == node.name:
            model = Model(weights=model.weights, hints=model.hints, state=elected.state)
            model = await make_global(node, model, elected.fogs, attempt, {node.name: regional})
            node.send(CLOUD, f"global {attempt}", model)
            break
        node.send(elected.aggregator, f"regional {attempt}", regional, since=model)
        if made := await node.gather([elected.aggregator], f"global {attempt}", Model, 3):
            model = made[elected.aggregator]
            break
    if node.is_last_round:
        node.send(node.neighbours("edge"), "final", Model(weights=model.weights), lossless=True)
    return state.holding(model.for_edges())


def starting_points(clients: list[str], regional: Update) -> list[tuple[list[str], Floats]]:
    """Which edges start an inner round from which weights: all from the fog's, as a rule.

    But a robust rule cannot tell a bad edge from one other, so two each go on from their own.
    """
    if isinstance(regional, UpdateBundle) and len(regional.parts) < FEWEST_TO_OUTVOTE:
        own = {edge: part.weights for part in regional.parts for edge in part.edges}
        return [([edge], own.get(edge, regional.weights)) for edge in clients]
    return [(clients, regional.weights)]


async def cloud(node: Node, state: State) -> State:
    """Holds the election, and makes the global model itself if no fog is elected."""
    if node.neighbours("edge"):
        return await STAR.cloud(node, state)
    await hand_out(node, state)
    limits = FogSettings.of(node.settings).fog
    bids = await node.gather(node.fogs, "bid", Bid, patience(node, 1))
    for attempt in count():
        winner = costs.elect(bids, limits) if limits.aggregator == "elected" else None
        elected = Elected(aggregator=winner or CLOUD, fogs=list(bids))
        if limits.aggregator == "elected":
            utilities = {fog: costs.utility(bid, limits) for fog, bid in bids.items()}
            node.log("election", elected=elected.aggregator, utilities=utilities)
        node.send([fog for fog in bids if fog != winner], f"elected {attempt}", elected)
        if winner is None:
            break
        with_state = Elected(aggregator=winner, fogs=elected.fogs, state=state.model.state)
        node.send(winner, f"elected {attempt}", with_state)
        if made := await node.gather([winner], f"global {attempt}", Model, patience=2):
            return state.holding(made[winner])
        del bids[winner]
    return state.holding(await make_global(node, state.model, list(bids), attempt, {}))


async def make_global(
    node: Node, model: Model, fogs: list[str], attempt: int, own: dict[str, Update]
) -> Model:
    """Eq. 5, at the elected fog or at the cloud. A fog with no clients does not count."""
    others = [fog for fog in fogs if fog != node.name]
    heard = own | await node.gather(others, f"regional {attempt}", Update, since=model)
    updates = [heard[fog] for fog in in_order(heard) if heard[fog].edges]
    if FogSettings.of(node.settings).fog.weighting == "equal":
        updates = [update.counting(1) for update in updates]
    model = await node.aggregate(model, updates)
    node.send(others, f"global {attempt}", model.for_edges())
    return model


async def bid(node: Node, clients: int) -> Bid:
    """Eq. 6 to 12: this fog's workload, and how long it would take as the aggregator."""
    settings, peers = node.settings, node.neighbours("fog")
    link = link_between(settings.links, "fog", "fog")
    rate = 8 * link.send_rate if link.send_rate < inf else costs.UNSHAPED_BITS_PER_SECOND
    options = FogSettings.of(settings).fog
    if options.measured:
        latency = {peer: trip / 2 for peer, trip in (await node.round_trips(peers)).items()}
        load = node.load()
    else:
        latency = dict.fromkeys(peers, link.delay)
        load = node.random("load").random() if options.background_load else 0.0
    links = [
        delay
        + costs.link_seconds(
            node.update_bits, rate, costs.metres_between(settings, node.name, peer)
        )
        for peer, delay in latency.items()
    ]
    service_rate = costs.place(settings, node.name).service_rate
    workload = clients + load * service_rate / 2  # with its clients alone, one fog always wins
    cycles = costs.CYCLES_PER_BIT * node.model_bits
    delay = costs.fog_delay(links, workload, cycles, costs.FOG_HERTZ, service_rate)
    return Bid(workload=workload, delay_seconds=delay)


def spare_effort(node: Node, charge: float) -> float:
    """Eq. 3, from the battery and from this round's seeded free memory, CPU and tasks."""
    draw = node.random("resources")
    battery = charge / FogSettings.of(node.settings).fog.battery_joules
    return costs.effort(
        battery, draw.uniform(0.5, 1), draw.uniform(0.5, 1), 1 + int(draw.integers(2))
    )


def patience(node: Node, tiers_above_fog: int) -> int:
    """Each tier waits longer than all that may happen below it."""
    return FogSettings.of(node.settings).fog_rounds + tiers_above_fog


def links(settings: Experiment, names: Sequence[str]) -> list[Link]:
    """Each edge to its nearest fog, every fog to every other, and each fog to the cloud."""
    fogs, edges = with_role("fog", names), with_role("edge", names)
    if not fogs:
        return edges_to_cloud(settings, names)
    fog_of = {edge: costs.nearest(settings, edge, fogs) for edge in edges}
    if settings.secure_aggregation:
        fog_of = with_enough_to_mask(settings, fog_of, fogs)
    above = ((fog, CLOUD) for fog in fogs if CLOUD in names)
    return [*fog_of.items(), *combinations(fogs, 2), *above]


def sees_all(settings: Experiment) -> bool:
    """With one inner round, a row-weighted mean of the fogs' means is FedAvg's mean."""
    own = FogSettings.of(settings)
    return own.fog_rounds == 1 and own.fog.weighting == "rows"


def longest_round(settings: Experiment) -> int:
    """An edge's wait for the final model, repeated for an election after each fog's loss."""
    return (FogSettings.of(settings).fog_rounds + 4) * (settings.fogs + 1)


def notes(settings: Experiment) -> list[str]:
    """Says so if secure aggregation has moved any edge."""
    names = FOG.names(settings.edges or 0, settings.fogs)
    plain = settings.model_copy(update={"secure_aggregation": False})
    if settings.secure_aggregation and (
        moved := {*links(settings, names)} - {*links(plain, names)}
    ):
        return [f"{len(moved):,} edge(s) use a farther fog, so that each fog has enough to sum."]
    return []


FOG = Topology(
    links=links,
    cloud=cloud,
    fog=fog,
    edge=edge,
    aggregators=("fog", "cloud"),
    sees_all=sees_all,
    unsampled_edges_rest=True,
    sums_updates=True,
    trainings=lambda settings: FogSettings.of(settings).fog_rounds,
    longest_round=longest_round,
    notes=notes,
    settings=FogSettings,
)
TOPOLOGIES = {"fog": FOG}
