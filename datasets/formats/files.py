"""From a path to a raw table: unpacking, choosing the format, and joining a folder's files."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from fedrig.datasets.formats.raw import MAX_BYTES, FileOptions, RawTable, Source, check_size
from fedrig.datasets.formats.text import read_text
from fedrig.datasets.formats.typed import STATISTICAL, read_parquet, read_statistical
from fedrig.datasets.tabular.spelling import Names
from fedrig.errors import BadInput

FILE_COLUMN = "file"
HELD_BYTES = 256 * 1024**2  # a packed file that gives more is measured before it is held
_PACKED: dict[bytes, Callable[..., Any]] = {  # by how such a file begins
    rb"\x1f\x8b": gzip.open,
    rb"\xfd7zXZ": lzma.open,
    rb"BZh\d1AY&SY": bz2.open,
}
_PACKED_ENDINGS = (".gz", ".xz", ".bz2", ".zip")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# In a folder, tables are known by these. A later kind may be a note, so an earlier one goes first.
_TABLE_ENDINGS = (
    (".csv", ".tsv", ".psv", ".tab", ".arff", ".parquet", *_WORKBOOKS, *STATISTICAL),
    (".data", ".dat"),
    (".txt",),
)


def read_raw_table(path: Path, options: FileOptions) -> RawTable:
    """The table in a file, or in the like files of a folder or a zip archive."""
    try:
        is_folder, files = path.is_dir(), [path]
        if is_folder:
            inside = (str(file.relative_to(path)) for file in path.rglob("*") if file.is_file())
            files = [path / name for name in _tables_among(path.name, inside)]
        if sum(file.stat().st_size for file in files) > MAX_BYTES:
            raise BadInput(f"{path.name} is over the limit of 2 GB. Give a sample of its rows.")
        sources, size = [], 0
        for file in files:
            name = file.relative_to(path).as_posix() if is_folder else file.name
            sources += (found := _unpacked(Source(name, file.read_bytes(), file.stat().st_size)))
            if (size := size + sum(len(source.content) for source in found)) > MAX_BYTES:
                raise BadInput(f"{path.name} unpacks to over 2 GB. Give a sample of its rows.")
        beside = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")]
        catalogues = [f for f in beside if path.suffix.lower() == ".sas7bdat" and f.is_file()]
        catalogue = catalogues[0].read_bytes() if catalogues else None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(sources) == 1:
        return replace(_read(sources[0], options, catalogue), name=path.name)
    return _joined(path.name, sources, options)


def _bare(name: str) -> PurePath:
    """A file's name without the ending that packing gave it."""
    path = PurePath(name)
    return path.with_suffix("") if path.suffix.lower() in _PACKED_ENDINGS else path


def _tables_among(folder: str, names: Iterable[str]) -> list[str]:
    """The files of the commonest kind of table. Hidden files and an editor's locks do not count."""
    endings = {
        name: _bare(name).suffix.lower()
        for name in sorted(names)
        if not any(part.startswith((".", "~$", "__MACOSX")) for part in PurePath(name).parts)
    }
    for kinds in _TABLE_ENDINGS:
        if found := Counter(end for end in endings.values() if end in kinds).most_common(1):
            return [name for name, ending in endings.items() if ending == found[0][0]]
    if len(endings) != 1:
        raise BadInput(f"{folder} holds no table, such as a .csv, .xlsx or .parquet file.")
    return list(endings)


def _unpacked(source: Source) -> list[Source]:
    """The file itself, or what is packed in it."""
    content, most_bytes = source.content, source.most(MAX_BYTES)
    too_large = source.too_packed(f"over {most_bytes:,} bytes")
    try:
        for magic, opened in _PACKED.items():
            if re.match(magic, content):
                with opened(io.BytesIO(content)) as stream:
                    content = stream.read(min(most_bytes, HELD_BYTES) + 1)
                    if len(content) > min(most_bytes, HELD_BYTES):
                        if stream.seek(most_bytes + 1) > most_bytes:
                            raise too_large
                        stream.seek(0)
                        content = stream.read()
                if content[257:262] == b"ustar":
                    raise BadInput(
                        f"{source.name} is a tar archive. Unpack it, and give the folder."
                    )
                return [replace(source, content=content)]
        if not content.startswith(b"PK\x03\x04") or not zipfile.is_zipfile(io.BytesIO(content)):
            return [source]
        archive = zipfile.ZipFile(io.BytesIO(content))
        if {"[Content_Types].xml", "xl/workbook.xml", "mimetype"} & set(archive.namelist()):
            return [source]  # a workbook
        files = (part.filename for part in archive.infolist() if not part.is_dir())
        parts = [archive.getinfo(name) for name in _tables_among(source.name, files)]
        if sum(part.file_size for part in parts) > most_bytes:
            raise too_large
        return [
            Source(p.filename, archive.open(p).read(p.file_size), p.compress_size) for p in parts
        ]
    except (
        OSError,
        EOFError,
        zlib.error,
        lzma.LZMAError,
        zipfile.BadZipFile,
        RuntimeError,
    ) as error:
        raise BadInput(
            f"{source.name} cannot be unpacked ({error}). Give the table itself."
        ) from None


def _read(source: Source, options: FileOptions, catalogue: bytes | None = None) -> RawTable:
    if kind := STATISTICAL.get(_bare(source.name).suffix.lower()):
        return read_statistical(source, kind, options, catalogue)
    if source.content.startswith(b"PAR1"):
        return read_parquet(source, options)
    if source.content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from fedrig.datasets.formats.workbook import read_workbook

        return read_workbook(source, options)
    return read_text(source, options)


def _joined(name: str, sources: Sequence[Source], options: FileOptions) -> RawTable:
    """One table from files with the same columns, and a column that says which each row is from."""
    first = _read(sources[0], options)
    raw, sizes = _as_one_text(name, sources, first, options) or _one_by_one(
        name, sources, first, options
    )
    stems = [_bare(source.name).with_suffix("").as_posix() for source in sources]
    column = FILE_COLUMN if Names(raw.frame.columns).find(FILE_COLUMN) is None else "source file"
    frame = raw.frame.assign(**{column: np.repeat(np.array(stems, object), sizes)})
    note = (
        f"Joined {len(sources):,} files, from {sources[0].name} to {sources[-1].name}, and "
        f'numbered their rows through. The column "{column}" names each row\'s, for --site or '
        "--group."
    )
    return replace(
        raw,
        name=name,
        frame=frame.set_axis(pd.RangeIndex(1, len(frame) + 1)),
        file_column=column,
        notes=[*raw.notes, note],
    )


def _as_one_text(
    name: str, sources: Sequence[Source], first: RawTable, options: FileOptions
) -> tuple[RawTable, list[int]] | None:
    """Text files that have one header and then a row a line are read in one go.

    With a file for each of thousands of patients, that saves starting the parser for each.
    """
    header = sources[0].content.partition(b"\n")[0] + b"\n"
    if not (first.encoding and first.has_header and first.frame.index[0] == 2) or b"\0" in header:
        return None
    if not all(source.content.startswith(header) for source in sources):
        return None
    bodies = [source.content[len(header) :].rstrip(b"\r\n") for source in sources]
    sizes = [body.count(b"\n") + 1 if body else 0 for body in bodies]
    content = header + b"\n".join(filter(None, bodies))
    try:
        raw = read_text(Source(name, content, sum(s.stored_bytes for s in sources)), options)
    except BadInput:  # which is said better of the one file that causes it
        return None
    is_whole = len(raw.frame) == sum(sizes) and (raw.encoding or "").startswith(("ascii", "utf-8"))
    return (raw, sizes) if is_whole else None


def _one_by_one(
    name: str, sources: Sequence[Source], first: RawTable, options: FileOptions
) -> tuple[RawTable, list[int]]:
    options = replace(options, header=first.has_header)
    parts, names = [first], Names(first.frame.columns)
    for source in sources[1:]:
        raw = _read(source, options)
        spelled = {title: names.find(title) or title for title in raw.frame.columns}
        if odd := set(spelled.values()) ^ set(first.frame.columns):
            raise BadInput(
                f"In {name}, {source.name} and {sources[0].name} have other columns: only one of "
                f'them has "{min(odd)}". Give one file, or a folder whose tables are all alike.'
            )
        parts.append(replace(raw, frame=raw.frame.rename(columns=spelled)))
        check_size(name, sum(len(part.frame) for part in parts), len(spelled))
    frame = pd.concat([part.frame for part in parts])
    declared = frame.columns[first.frame.dtypes == "category"]
    joined = replace(
        first,
        frame=frame.astype(dict.fromkeys(declared, "category")),
        decimal=next((part.decimal for part in parts if part.decimal), None),
        notes=list({part.encoding: note for part in parts for note in part.notes}.values()),
    )
    return joined, [len(part.frame) for part in parts]
