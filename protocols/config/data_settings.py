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
        "The data to learn from: a built-in name (heart, smartwatch, digits, mnist and more), a "
        "file, a folder, or FILE.py:FUNCTION.",
    )
    target: str | None = setting(None, "The column to predict.")
    task: Literal["classification", "regression", "survival"] | None = setting(
        None,
        "The kind of prediction: a class, a number, or the time to an event. Default: survival "
        "with --event, regression for a numeric target with many values, else classification.",
    )
    event: str | None = setting(
        None,
        "For survival, the column that says whether a patient had the event. The target is then "
        "the time for which the patient was followed.",
    )
    site: str | None = setting(
        None,
        "The column that says where each row comes from, such as a hospital. Each site becomes an "
        "edge, unless --edges or --partition says otherwise.",
    )
    group: str | None = setting(
        None,
        "The column that identifies a patient, or any rows that belong together. A group is never "
        "divided between training and testing, or between edges. Default: a patient column, if "
        "fedrig finds one.",
    )
    time: str | None = setting(
        None,
        "The column with the time of each reading. For a date and a time in two columns, write "
        "DATE,TIME. Default: the order of the rows.",
    )
    time_unit: Literal["ns", "us", "ms", "s", "min", "h", "d"] | None = setting(
        None,
        "The unit of a time column that holds plain numbers. It is needed only if fedrig cannot "
        "tell it from the column's name or values.",
    )
    series: Names = setting(
        [],
        "The columns that identify one continuous recording, such as a session. The site and the "
        "group always do.",
    )
    window: str | None = setting(
        None,
        "Treat the table as a series, and make each example this long. Give a number of readings, "
        "or a duration such as 2.5s.",
    )
    stride: str | None = setting(
        None,
        "How far each window starts after the one before, in readings or as a duration. Default: "
        "half a window.",
    )
    horizon: str | None = setting(
        None,
        "Predict whether an event will begin within this time after a window. Give a number of "
        "readings, or a duration such as 2h.",
    )
    step: str | None = setting(
        None,
        "Resample a series to one reading at this interval. Give a duration such as 15min, or a "
        "number in the time column's unit.",
    )
    gap: str | None = setting(
        None,
        "In a series, a longer time than this without a reading is a gap, which no window crosses. "
        "Default: worked out from the usual intervals.",
    )
    pivot: Names = setting(
        [],
        "For a series with one measurement in each row, two columns: the one that names the "
        "measurement, and the one that holds its value.",
    )
    image_size: Widths = setting(
        [],
        "Resize the images in a folder to HEIGHT,WIDTH. A third number, 1 or 3, makes them grey or "
        "colour. Default: their commonest size, up to 128.",
    )
    drop: Names = setting([], "Columns to leave out, separated by commas.")
    keep: Names = setting(
        [],
        "Columns to use as inputs although fedrig would leave them out, as it does with "
        "identifiers and with columns that give the target away.",
    )
    categories: Names = setting([], "Columns to read as categories, although they hold digits.")
    numbers: Names = setting(
        [], "Columns to read as numbers. A cell in them that is not a number counts as missing."
    )
    rename: Spellings = setting({}, 'New names for columns, such as {Alter = "age"}.')
    labels: Labels = setting(
        {},
        'Replacements for the target\'s values, such as {1 = "no", 2 = "yes"}, or for a '
        'column\'s, such as {sex = {1 = "M"}}. A value that is replaced by "" counts as missing.',
    )
    factors: Factors = setting(
        {},
        "Convert columns to another unit. Give a factor, such as {glucose = 18.016}, or a factor "
        "and an offset, such as {temperature = [1.8, 32]}.",
    )
    encoding: str | None = setting(
        None, "The character encoding of a text file, such as cp1252. Default: detected."
    )
    header: bool | None = setting(
        None,
        "Whether a table's first row holds the columns' names. Default: true, unless it looks like "
        "the other rows.",
    )
    sheet: str | None = setting(None, "The sheet to read, in a workbook that has several.")
    decimal: Literal[".", ","] | None = setting(
        None, "The decimal mark, for a file in which a number such as 1,234 is ambiguous."
    )
    dates: Literal["day-first", "month-first"] | None = setting(
        None,
        "The order of day and month, for a file in which a date such as 01/02/2024 is ambiguous.",
    )
    bins: Numbers = setting(
        [], "Turn a numeric target into classes, by cutting it at these values, such as 90,140."
    )
    positive: str | None = setting(
        None,
        "With two classes, the one that precision and recall refer to. For survival and early "
        "prediction, the value that means the event. Default: yes, true or 1, or else the rarer "
        "class.",
    )
    columns: dict[str, DeclaredColumn] = setting(
        {},
        "Declare the input columns that every site's own table must have, such as {age = "
        '"number", sex = ["F", "M"], glucose = {unit = "mg/dL", range = [40, 600]}}. With '
        "differential privacy, declared ranges and categories use none of the privacy budget. "
        "Default: the columns that all sites have.",
    )
    classes: Names = setting(
        [],
        "Declare the classes that sites' own tables may have. With differential privacy, declared "
        "classes need not be discovered from noisy counts.",
    )
    accept: Names = setting(
        [],
        "Columns to use as they are, although their values differ suspiciously between sites, or "
        "between the training rows and test or new rows.",
    )
    threshold: float | None = setting(
        None,
        "With two classes, predict the positive one when its probability is above this. Default: "
        "decided by class_weights.",
        gt=0,
        lt=1,
    )
    class_weights: ClassWeights = setting(
        "auto",
        "How probabilities become a prediction: the class with the highest probability times "
        "weight wins. With balanced, a weight is one over the class's share of the training rows. "
        "With none, all are 1. auto is balanced if a class is rare, and else none. Or give "
        "weights, such as {yes = 5}. Training is not affected.",
    )
    scaling: Literal["standard", "none"] = setting(
        "standard",
        "How numeric inputs are scaled. standard subtracts the training data's mean and divides by "
        "its standard deviation, and none leaves them as they are.",
    )
    copies: Literal["together", "separate"] = setting(
        "together",
        "Whether rows with identical inputs stay together, all in training or all in testing. Use "
        "separate if such rows are different people.",
    )
    copies_without: list[Names] = setting(
        [],
        "Lists of columns. Rows that are identical apart from the columns of one list also stay "
        "together in the split. `fedrig compare` sets this itself, so that variants with different "
        "columns have the same test rows.",
    )
    test_fraction: float = setting(
        0.2, "The fraction of the rows that is set aside for testing.", gt=0, lt=1
    )
    split: str | None = setting(
        None, "The column that marks each row as train, validation or test."
    )
    test_data: str | None = setting(
        None, "A separate file of test rows, with the same columns as the data."
    )
    test_sites: Names = setting([], "Sites to test on and never train on, separated by commas.")
    validation: float | None = setting(
        None,
        "The fraction of the training rows to hold out for validation. Each round's model is "
        "scored on them. Default: 0.1 with early stopping or tuning.",
        ge=0,
        lt=1,
    )
    folds: int | None = setting(
        None,
        "Divide the rows into this many cross-validation folds, and test on the one that `fold` "
        "names. To run all folds, use `fedrig compare --folds`.",
        ge=2,
        le=100,
    )
    fold: int = setting(
        0, "Which cross-validation fold to test on, counted from 0. It needs `folds`.", ge=0
    )
    edge_validation: float | None = setting(
        None,
        "The fraction of each edge's training rows to hold out, for a strategy that scores models "
        "on the edge, such as pso-client. Default: 0.1 if the strategy needs them.",
        ge=0,
        lt=1,
    )
    aggregator_validation: float | None = setting(
        None,
        "The fraction of the training rows to give to the aggregators, for a strategy that scores "
        "models there, such as pso-server. Default: 0.1 if the strategy needs them.",
        ge=0,
        lt=1,
    )
    partition: Literal["site", "iid", "dirichlet", "shards"] | None = setting(
        None,
        "How the rows are divided among the edges. site gives each site an edge, iid divides them "
        "evenly at random, and dirichlet and shards give the edges different mixes of classes. "
        "Default: site if there are sites, else iid.",
    )
    dirichlet_alpha: float = setting(
        0.5,
        "With --partition dirichlet, how alike the edges' mixes of classes are. A lower value "
        "makes them differ more.",
        gt=0,
    )
    shards_per_edge: int = setting(
        2,
        "With --partition shards, how many shards each edge gets. A shard is an equal slice of the "
        "rows after sorting them by class.",
        ge=1,
        le=1000,
    )
    column_groups: dict[str, Names] = setting(
        {},
        'Simulate edges with different sensors, by named groups of columns such as {A = ["age", '
        '"sex"], B = ["chol"]}. The edges are divided among the groups, and each sees only its '
        "group's columns.",
    )
    layout: Literal["slots", "union", "all"] = setting(
        "union",
        "With column_groups, how columns become the model's inputs. With union, each column has "
        "its own input. With slots, the groups share the same inputs. With all, the groups are "
        "ignored and every edge sees every column.",
    )
    flip_labels: Names = setting(
        [],
        "Simulate an attack: these edges train on wrong labels. Give their numbers, such as 0,1,2.",
    )
