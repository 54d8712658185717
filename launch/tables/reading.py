"""Reading a table that is given by name, file or DataFrame, without planning a run on it."""

from collections.abc import Mapping
from typing import Any

from fedrig.datasets.formats.raw import RawTable
from fedrig.datasets.reading.options import ReadOptions
from fedrig.datasets.sources import read_source
from fedrig.datasets.tabular.table import Table
from fedrig.launch.run import loading
from fedrig.launch.run.planning import TABLE_KEYS
from fedrig.launch.tables.dataframes import as_file
from fedrig.protocols.config.schema import Experiment


def read_given(
    table: object, settings: Mapping[str, Any], to_release: bool = False
) -> tuple[Experiment, RawTable, Table]:
    """The settings, the table's cells, and the table. It may have no target.

    With `to_release`, it is read as privacy needs, if the settings ask for that.
    """
    with as_file(table) as source:
        given = loading.load(None, settings, {"data": source})
        joins = not (to_release and given.privacy_unit)
        options = ReadOptions(**given.model_dump(include=TABLE_KEYS), joins_spellings=joins)
        raw, table = read_source(options, 0)
        return given, raw, table
