"""The settings that say what the data is, how it is read, and how it is split and partitioned."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from fedrig.protocols.config.columns import DeclaredColumn, Factors, Labels, Spellings
from fedrig.protocols.config.section import Names, Numbers, Section, _listed, setting

Widths = Annotated[list[Annotated[int, Field(ge=1, le=65536)]], BeforeValidator(_listed)]


def _class_weights(value: object) -> object:
    if value in ("auto", "balanced", "none"):
        return value
    with suppress(TypeError, ValueError):
        if isinstance(value, Mapping):
            weights = {str(name): float(weight) for name, weight in value.items()}
            if all(0 < weight < 1e12 for weight in weights.values()):
                return weights
    raise ValueError("Give auto, balanced, none, or numbers above 0 by class, such as {yes = 5}")


ClassWeights = Annotated[
    Literal["auto", "balanced", "none"] | dict[str, float], BeforeValidator(_class_weights)
]


class DataSettings(Section):
    """The part of an `Experiment` that is about its data."""

    data: str = setting(
        "heart",
        "Built-in data (heart, smartwatch, mnist and more), a file, a folder, or FILE.py:FUNCTION.",
    )
    target: str | None = setting(None, "The column to predict.")
    task: Literal["classification", "regression", "survival"] | None = setting(
        None,
        "What to learn. Default: survival with --event, regression if the target is a number with "
        "many values, else classification.",
    )
    event: str | None = setting(
        None, "For survival: the column that says whether the target, a time, ended in the event."
    )
    site: str | None = setting(None, "The column that says where each row comes from.")
    group: str | None = setting(None, "The column whose rows stay together, such as a patient.")
    time: str | None = setting(
        None,
        "Of a series: the column with each reading's time, or DATE,TIME. Default: the file's "
        "order.",
    )
    time_unit: Literal["ns", "us", "ms", "s", "min", "h", "d"] | None = setting(
        None, "The unit of times that are plain numbers, if the column's name does not give it."
    )
    series: Names = setting(
        [], "The columns that mark one unbroken recording, beside the site and the group."
    )
    window: str | None = setting(
        None, "Makes a series' examples of so many readings, or of a duration such as 2.5s."
    )
    stride: str | None = setting(
        None, "From one window to the next, in readings or as a duration. Default: half a window."
    )
    horizon: str | None = setting(
        None,
        "Predict whether the event begins within so many readings, or so long, after a window.",
    )
    step: str | None = setting(
        None, "Resamples a series to this interval: a duration, or a number in the times' own unit."
    )
    gap: str | None = setting(
        None,
        "No window crosses a longer time without a reading. Default: from the usual intervals.",
    )
    pivot: Names = setting(
        [],
        "For a series with one measurement in each row: the column that names it, and its value's.",
    )
    image_size: Widths = setting(
        [],
        "The height and width that a folder's images get, and perhaps 1 or 3 colours. "
        "Default: at most 128.",
    )
    drop: Names = setting([], "Columns to leave out, separated by commas.")
    keep: Names = setting(
        [], "Columns to use though they look like identifiers, or give the target away."
    )
    categories: Names = setting([], "Columns to read as categories, though they hold digits.")
    numbers: Names = setting([], "Columns to read as numbers. Any other cell in them is missing.")
    rename: Spellings = setting({}, 'New names for columns, as {Alter = "age"}.')
    labels: Labels = setting(
        {},
        'New spellings for the target\'s values, as {1 = "no", 2 = "yes"}, or for a column\'s, as '
        '{sex = {1 = "M"}}. A value that is given as "" is missing.',
    )
    factors: Factors = setting(
        {},
        "Converts columns to another unit: a factor, as {glucose = 18.016}, or a factor and then "
        "an offset, as {temperature = [1.8, 32]}.",
    )
    encoding: str | None = setting(
        None, "A text file's encoding, such as cp1252. Default: detected."
    )
    header: bool | None = setting(
        None, "Whether the first row holds names. Default: unless it is like the other rows."
    )
    sheet: str | None = setting(None, "The sheet to read, in a workbook with several.")
    decimal: Literal[".", ","] | None = setting(
        None, "The decimal mark, if the file leaves it open."
    )
    dates: Literal["day-first", "month-first"] | None = setting(
        None, "The order in dates such as 01/02/2024, if the file leaves it open."
    )
    bins: Numbers = setting([], "Cut points that make classes of a numeric target, such as 90,140.")
    positive: str | None = setting(
        None,
        "Of two classes, the one that precision and recall are for, or for survival the value that "
        "means the event. Default: yes, true or 1, and with other classes the rarer.",
    )
    columns: dict[str, DeclaredColumn] = setting(
        {},
        'For edges with their own data: the inputs that each must have, as {age = "number", sex = '
        '["F", "M"], glucose = {unit = "mg/dL", range = [40, 600]}}. Default: those that all have. '
        "Under privacy, declared ranges and categories cost none of the budget.",
    )
    classes: Names = setting([], "For edges with their own data: the classes that they may have.")
    accept: Names = setting(
        [],
        "Columns whose values really differ between the edges' own tables, or between training and "
        "test or new rows, and are to be taken as they are.",
    )
    threshold: float | None = setting(
        None, "Of two classes, predict the positive one above this probability.", gt=0, lt=1
    )
    class_weights: ClassWeights = setting(
        "auto",
        "The prediction is the class whose probability times its weight is highest. balanced is "
        "one "
        "over each class's share of the training rows, and auto is balanced if a class is rare. Or "
        "give numbers, as {yes = 5}. Training is not changed.",
    )
    scaling: Literal["standard", "none"] = setting(
        "standard",
        "Numbers are scaled by the training data's mean and deviation. With none they stay as they "
        "are.",
    )
    copies: Literal["together", "separate"] = setting(
        "together", "Whether identical rows stay on one side of the split."
    )
    copies_without: list[Names] = setting(
        [],
        "Lists of columns. Rows that are identical without those of one list stay together too. A "
        "study sets it, so that variants with different columns have the same test rows.",
    )
    test_fraction: float = setting(0.2, "Share of the rows set aside for testing.", gt=0, lt=1)
    split: str | None = setting(
        None, "The column that says of each row whether it is for train, test or validation."
    )
    test_data: str | None = setting(None, "A file of test rows, with the columns of `data`.")
    test_sites: Names = setting([], "Sites that are only tested on, separated by commas.")
    validation: float | None = setting(
        None,
        "Share of the training rows on which each round's model is scored instead. Default: 0.1 "
        "with early stopping or tuning.",
        ge=0,
        lt=1,
    )
    folds: int | None = setting(None, "Test on one of so many folds instead.", ge=2, le=100)
    fold: int = setting(0, "Which fold that is, from 0.", ge=0)
    edge_validation: float | None = setting(
        None, "Share of an edge's rows kept for scoring. Default: 0.1 if needed.", ge=0, lt=1
    )
    aggregator_validation: float | None = setting(
        None, "Share of the training rows that aggregators get. Default: 0.1 if needed.", ge=0, lt=1
    )
    partition: Literal["site", "iid", "dirichlet", "shards"] | None = setting(
        None, "How rows are divided among edges. Default: by site if there are sites, else iid."
    )
    dirichlet_alpha: float = setting(0.5, "Lower gives edges more unlike classes.", gt=0)
    shards_per_edge: int = setting(
        2, "How many runs of rows, sorted by class, an edge gets.", ge=1, le=1000
    )
    column_groups: dict[str, Names] = setting(
        {}, "Named groups of columns. The edges are divided among them, and see only their own."
    )
    layout: Literal["slots", "union", "all"] = setting(
        "union",
        "With column groups: groups share the model's inputs, or each column has its own, or "
        "every edge sees all columns after all.",
    )
    flip_labels: Names = setting([], "Edges that train on wrong labels, such as 0,1,2.")
