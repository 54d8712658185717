"""Seeing how a table is read, without training on it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fedrig.launch.api.dataframes import as_file
from fedrig.launch.run import loading
from fedrig.protocols.config.schema import Experiment

if TYPE_CHECKING:
    from fedrig.datasets.tabular.table import Table


def read_given(table: object, settings: Mapping[str, Any]) -> tuple[Experiment, "Table"]:
    from fedrig.launch.run.planning import table_for

    with as_file(table) as source:
        given = loading.load(None, settings, {"data": source})
        return given, table_for(given, least_classes=0)


def data(table: object, **settings: Any) -> dict[str, Any]:
    """How a built-in name, a file or a DataFrame is read: its rows, columns, classes and notes.

    Example:
        fedrig.data("patients.xlsx", target="outcome")["notes"]
    """
    from fedrig.datasets.tabular.describe import describe

    return describe(read_given(table, settings)[1])
