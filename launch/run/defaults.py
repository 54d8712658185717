"""The defaults that depend on other settings, or on the table."""

from fedrig.datasets.builtin import BUILT_IN
from fedrig.datasets.form import ExampleForm
from fedrig.datasets.split import VALIDATION_SHARE
from fedrig.datasets.tabular.table import Table
from fedrig.errors import BadInput
from fedrig.launch.run import loading
from fedrig.node.strategies.registry import strategy_of
from fedrig.protocols.config import plugins
from fedrig.protocols.config.files import flattened
from fedrig.protocols.config.schema import ATTACK_KEYS, MAX_EDGES, OWN_DATA, Experiment

DEFAULT_EDGES = 4
HIDDEN = {"logistic": [], "mlp": [32], "gru": [32], "lstm": [32], "cnn": [8, 8]}
CNN_DROPOUT = 0.2  # with the widths above, the PSOFed-HD paper's network
LEARNING_RATES = {"sgd": 0.05, "adam": 0.005}
# For series and images. A cnn's are its widths, its dropout and its pooling.
CNN_ALONG_TIME = [32, 64, 64], 0.0, "mean"
CNN_OVER_SPACE = [16, 32, 64], 0.0, "flatten"
SLOWER_RATES = {"sgd": 0.05, "adam": 0.002}
VALIDATION_KEYS = ("edge_validation", "aggregator_validation")


def with_defaults(given: Experiment, table: Table) -> Experiment:
    """The settings with every open value worked out."""
    form, axes = table.schema.form, len(table.schema.form.shape)
    is_row = not form.windows and axes < 2
    if not is_row and "model" not in given.model_fields_set:
        given = given.model_copy(update={"model": "cnn"})
    given = _with_strategys_defaults(given)
    partition = given.partition or ("site" if table.sites else "iid")
    edges = DEFAULT_EDGES
    if partition == "site" and table.sites:
        edges = len(table.training_sites())
        if edges > MAX_EDGES and not given.edges:
            raise BadInput(
                f'"{table.sites.column}" names {edges:,} sites, and a run has at most '
                f"{MAX_EDGES:,} edges. Give --edges, so that sites share edges."
            )
    if given.model not in HIDDEN and (given.hidden or given.dropout or given.batch_norm):
        raise BadInput(
            "hidden, dropout and batch_norm shape the built-in models only. Leave them out."
        )
    if given.model == "logistic" and (given.hidden or given.batch_norm):
        raise BadInput("A logistic model has no hidden layers. Use --model mlp.")
    if given.fold >= (given.folds or 1):
        raise BadInput(f"There is no fold {given.fold}. Set folds above it: they count from 0.")
    needs, is_cnn = strategy_of(given).needs, given.model == "cnn"
    column_groups = given.column_groups
    if not column_groups and (built_in := BUILT_IN.get(given.data)):
        inputs = {column.name for column in table.schema.columns}
        column_groups = {
            group: [column for column in columns if column in inputs]
            for group, columns in built_in.column_groups.items()
        }
    wants_adam = given.model in ("gru", "lstm", "cnn") and not needs.full_batch
    optimizer = given.optimizer or ("adam" if wants_adam else "sgd")
    worked_out = {
        "task": given.task if form.task == "classification" else form.task,
        "data": OWN_DATA if table.reported else given.data,
        "target": table.schema.target,
        "site": table.sites and table.sites.column,
        "group": table.groups and table.groups.column,
        "partition": partition,
        "clock": given.clock or "modelled",
        "edges": given.edges or edges,
        "column_groups": column_groups,
        **{
            key: [f"edge-{edge}" if edge.isdigit() else edge for edge in getattr(given, key)]
            for key in ("flip_labels", *ATTACK_KEYS)
        },
        **model_defaults(given, form),
        "optimizer": optimizer,
        "learning_rate": given.learning_rate
        or (LEARNING_RATES if is_row else SLOWER_RATES)[optimizer],
    }
    for key in VALIDATION_KEYS:
        if getattr(given, key) is None:
            worked_out[key] = VALIDATION_SHARE if getattr(needs, key) else 0.0
    if needs.positions and not given.pooling and is_cnn:
        worked_out["pooling"] = "weighted"
    return given.model_copy(update=worked_out)


def model_defaults(given: Experiment, form: ExampleForm) -> dict[str, object]:
    """The widths, dropout and pooling of the model, where the settings leave them open."""
    hidden, dropout, pooling = HIDDEN.get(given.model), CNN_DROPOUT, "flatten"
    if (is_cnn := given.model == "cnn") and (form.windows or len(form.shape) > 1):
        hidden, dropout, pooling = CNN_OVER_SPACE if len(form.shape) > 2 else CNN_ALONG_TIME
    return {
        "hidden": given.hidden or hidden,
        "dropout": dropout if is_cnn and given.dropout is None else given.dropout,
        "pooling": given.pooling or (pooling if is_cnn else None),
    }


def _with_strategys_defaults(given: Experiment) -> Experiment:
    chosen = flattened(given.model_dump(exclude_unset=True, exclude_none=True))
    with plugins.blaming(plugins.own_code(given).values()):
        preferred = flattened(dict(strategy_of(given).defaults(given)))
    if not (left_open := {key: value for key, value in preferred.items() if key not in chosen}):
        return given
    try:
        return loading.changed(given, left_open)
    except BadInput as error:
        raise BadInput(f"In the `defaults` of {given.strategy}: {error}") from None
