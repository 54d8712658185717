"""From settings to a plan: every default worked out, and every check made that needs no node."""

from collections.abc import Iterator
from contextlib import contextmanager

from fedrig.coordinator.plan import Plan
from fedrig.datasets.dealing import deal
from fedrig.datasets.reading import read_table
from fedrig.datasets.splitting import Indices, split
from fedrig.datasets.table import DataError, Table
from fedrig.node.strategies import strategy_of
from fedrig.node.strategies.pairing import check_pairing
from fedrig.protocols import experiment, graphs, plugins
from fedrig.protocols.devices import check_devices
from fedrig.protocols.errors import BadInput
from fedrig.protocols.randomness import keyed
from fedrig.protocols.settings import MAX_EDGES, Experiment
from fedrig.protocols.topologies import topology_of

DEFAULT_EDGES = 4
HIDDEN = {"logistic": [], "mlp": [32], "gru": [32], "lstm": [32], "cnn": [16]}
LEARNING_RATES = {"sgd": 0.05, "adam": 0.005}


@contextmanager
def as_bad_input() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise BadInput(str(error)) from None


def table_for(settings: Experiment) -> Table:
    with as_bad_input():
        return read_table(
            settings.data, settings.target, settings.site, settings.group, settings.drop
        )


def plan_for(given: Experiment, table: Table) -> Plan:
    settings = _resolved(given, table)
    assert settings.edges and settings.partition
    topology = topology_of(settings)
    names = topology.names(settings.edges, settings.fogs)
    with plugins.blaming(experiment.own_code(settings).values()):
        list(topology.links(settings, names))  # a graph that cannot be made is refused here
        check_pairing(settings, strategy_of(settings), topology)
    check_devices(settings, names)
    with as_bad_input():
        stretch, together = (0.0, settings.test_fraction), settings.copies == "together"
        parted = split(table, stretch, together, keyed(settings.seed, "split"))
        rule = settings.edges, settings.partition, settings.dirichlet_alpha
        hands = deal(table, parted, *rule, keyed(settings.seed, "deal"))
    rows: dict[str, dict[str, Indices]] = {name: {} for name in names}
    sites = {}
    for index, hand in enumerate(hands):
        rows[f"edge-{index}"] = {"train": hand.train, "test": hand.test}
        if hand.site is not None:
            sites[f"edge-{index}"] = hand.site
    notes = list(table.notes)
    if settings.topology == "mesh" and graphs.never_settles(settings):
        notes.append(
            "This graph has two sides that link only to each other, so with mesh.mixing = "
            '"neighbours" the models swing between them and never agree.'
        )
    return Plan(settings, topology, names, table, rows, sites, notes)


def _resolved(given: Experiment, table: Table) -> Experiment:
    partition = given.partition or ("site" if table.sites else "iid")
    edges = DEFAULT_EDGES
    if partition == "site" and table.sites:
        edges = len(table.sites.names)
        if edges > MAX_EDGES and not given.edges:
            raise BadInput(
                f'"{table.sites.column}" names {edges:,} sites, and a run has at most '
                f"{MAX_EDGES:,} edges. Give --edges, so that sites share edges."
            )
    if given.model not in HIDDEN and (given.hidden or given.dropout):
        raise BadInput("hidden and dropout shape the built-in models only. Leave them out.")
    if given.model == "logistic" and given.hidden:
        raise BadInput("A logistic model has no hidden layers. Use --model mlp.")
    wants_adam = given.model in ("gru", "lstm", "cnn") and not strategy_of(given).needs.full_batch
    optimizer = given.optimizer or ("adam" if wants_adam else "sgd")
    worked_out = {
        "target": table.schema.target,
        "site": table.sites and table.sites.column,
        "group": table.groups and table.groups.column,
        "partition": partition,
        "edges": given.edges or edges,
        "hidden": given.hidden or HIDDEN.get(given.model),
        "optimizer": optimizer,
        "learning_rate": given.learning_rate or LEARNING_RATES[optimizer],
    }
    return given.model_copy(update=worked_out)
