"""Files that declare their columns: Parquet, and those of SPSS, Stata and SAS."""

import io
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedrig.datasets.formats.raw import (
    MAX_BYTES,
    SAVE_AS,
    FileOptions,
    RawTable,
    Source,
    from_frame,
)
from fedrig.datasets.tabular.cells import tidy
from fedrig.errors import BadInput

# pyreadstat's name for each format, by a file's ending.
STATISTICAL = {
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
    ".dta": "dta",
    ".xpt": "xport",
    ".sas7bdat": "sas7bdat",
}
_NO_ANSWER = re.compile(
    r"refus|missing|unknown|declin|skip|inapplicable|n.t know|no (?:answer|data|response)|^n/?a$"
    r"|not (?:measured|asked|applicable|known|done|available|recorded|stated|ascertained)",
    re.IGNORECASE,
)


def read_parquet(source: Source, options: FileOptions) -> RawTable:
    """A text that many cells repeat is held once, until it is known how much all come to."""
    import pyarrow as pa
    from pyarrow import compute, parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(source.content))
        facts, schema, most_bytes = file.metadata, file.schema_arrow, source.most(MAX_BYTES)
        groups = (facts.row_group(at) for at in range(facts.num_row_groups))
        chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
        source.check_size(facts.num_rows, facts.num_columns)
        source.check_size(sum(chunk.num_values for chunk in chunks), 1)  # a cell may hold a list
        if (size := sum(chunk.total_uncompressed_size for chunk in chunks)) > most_bytes:
            raise source.too_packed(f"{size:,} bytes")
        repeated, widest = _repeated_texts(schema, chunks)
        file = parquet.ParquetFile(pa.BufferReader(source.content), read_dictionary=repeated)
        batches, size = [], 0
        for batch in file.iter_batches(max(1, most_bytes // widest)):
            batches.append(batch)
            if (size := size + batch.nbytes) > 8 * most_bytes:  # 8 bytes a cell
                raise source.too_packed(f"over {size:,} bytes")
        table = pa.Table.from_batches(batches, file.schema_arrow)
        for chunk in (chunk for name in repeated for chunk in table[name].chunks):
            lengths = compute.binary_length(chunk.dictionary).take(chunk.indices)
            if (size := size + (compute.sum(lengths).as_py() or 0)) > 8 * most_bytes:
                raise source.too_packed(f"over {size:,} bytes")
        plain = table.cast(schema).to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise BadInput(
            f"{source.name} is a damaged Parquet file ({error}). Save it again."
        ) from None
    # Parquet has no categories of numbers, but pandas notes which columns were such.
    noted = (schema.pandas_metadata or {}).get("columns", []) if options.conventions > 1 else []
    declared = [each["name"] for each in noted if each["pandas_type"] == "categorical"]
    frame = plain.astype(dict.fromkeys(plain.columns.intersection(declared), "category"))
    return replace(from_frame(source.name, frame), decimal=options.decimal)


def _repeated_texts(schema: Any, chunks: list[Any]) -> tuple[list[str], int]:
    """The text columns to read as a dictionary, and how long a cell of any other could be.

    A chunk can make each of its cells as long as itself, by a dictionary or by shared beginnings.
    """
    import pyarrow as pa

    kinds = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    repeated = {field.name for field in schema if field.type in kinds}
    repeated -= {chunk.path_in_schema for chunk in chunks if not chunk.has_dictionary_page}
    held_once = repeated | {field.name for field in schema if pa.types.is_dictionary(field.type)}
    sizes = [
        chunk.total_uncompressed_size
        for chunk in chunks
        if "BYTE_ARRAY" in chunk.physical_type
        and chunk.path_in_schema not in held_once
        and (chunk.has_dictionary_page or "DELTA_BYTE_ARRAY" in chunk.encodings)
    ]
    return sorted(repeated), max(sizes, default=1)


def read_statistical(
    source: Source, kind: str, options: FileOptions, catalogue: bytes | None = None
) -> RawTable:
    """Codes become their value labels. SAS keeps those in a `catalogue`, a file of their own."""
    import pyreadstat

    read = getattr(pyreadstat, f"read_{kind}")
    given = {"encoding": options.encoding} if options.encoding and kind != "por" else {}
    try:
        facts = read(io.BytesIO(source.content), metadataonly=True, **given)[1]
        source.check_size(facts.number_rows or 0, facts.number_columns)
        frame, facts = read(io.BytesIO(source.content), dates_as_pandas_datetime=True, **given)
        labels = facts.variable_value_labels
        if catalogue:
            formats = pyreadstat.read_sas7bcat(io.BytesIO(catalogue), **given)[1].value_labels
            labels = {name: formats.get(form) for name, form in facts.variable_to_label.items()}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise BadInput(
            f"{source.name} cannot be read ({error}). If its text is the cause, name the encoding "
            f"with --set encoding=NAME. Or: {SAVE_AS.lower()}"
        ) from None
    notes: list[str] = []
    for name in frame:
        cells = frame[name] if frame[name].dtype.kind != "O" else frame[name].replace("", None)
        frame[name] = _labelled(cells, labels[name], notes) if labels.get(name) else cells
    return replace(from_frame(source.name, frame), decimal=options.decimal, notes=notes)


def _labelled(cells: pd.Series[Any], labels: Mapping[Any, str], notes: list[str]) -> pd.Series[Any]:
    """Categories if most values have a label. Otherwise the labels mark a scale's ends, or gaps."""
    values = cells.dropna().unique().tolist()
    if 2 * sum(value in labels for value in values) > len(values):
        return cells.map({v: labels.get(v) or tidy(v) for v in values}).astype("category")
    if gaps := [value for value in values if _NO_ANSWER.search(labels.get(value, ""))]:
        listed = ", ".join(f"{tidy(value)} ({labels[value]:.40})" for value in gaps[:5])
        notes.append(f'In "{cells.name}", these codes are read as missing: {listed}.')
    return cells.mask(cells.isin(gaps), np.nan)
