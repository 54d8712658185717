"""Reading a table that is given by name, file or DataFrame, without planning a run on it."""

from collections.abc import Mapping
from typing import Any

from fedrig.datasets.tabular.table import Table
from fedrig.launch.run import loading
from fedrig.launch.run.planning import table_for
from fedrig.launch.tables.dataframes import as_file
from fedrig.protocols.config.schema import Experiment


def read_given(table: object, settings: Mapping[str, Any]) -> tuple[Experiment, Table]:
    """The settings, and the table. It may have no target."""

    with as_file(table) as source:
        given = loading.load(None, settings, {"data": source})
        return given, table_for(given, least_classes=0)
