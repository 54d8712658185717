"""Tables that are text: cells between delimiters or spaces, and Weka's ARFF."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import pandas as pd

from fedrig.datasets.formats.header import HEAD_ROWS, TableStart, table_start
from fedrig.datasets.formats.raw import MAX_COLUMNS, SAVE_AS, FileOptions, RawTable, Source, named
from fedrig.datasets.tabular.cells import MISSING, decimal_mark, tidy
from fedrig.errors import BadInput

SURPLUS = 4  # columns read beyond the head's, so that a row with stray empty cells is not an error
SAMPLE_LINES = 2000  # from all over a long file, looked at for digits that must stay text
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
_ARFF = re.compile(rb"(?:\s*%[^\n]*\n)*+\s*@relation\b", re.IGNORECASE)
_ARFF_ATTRIBUTE = re.compile(
    r"""^\s*@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))\s*(\{?)""", re.I | re.M
)
# Digits that a number cannot hold: zeros in front, or more than a double has.
_NOT_A_NUMBER = re.compile(r"0\d[\d.]*|\d{16,}")


@dataclass(frozen=True)
class _Layout:
    """How a text's lines are divided into cells. A space stands for any run of blanks."""

    delimiter: str
    quote: str = '"'

    def rows(self, name: str, lines: Sequence[str]) -> list[list[str]]:
        """These lines' cells."""
        if self.delimiter == " ":
            lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
        try:
            return list(
                csv.reader(
                    lines, delimiter=self.delimiter, quotechar=self.quote, skipinitialspace=True
                )
            )
        except csv.Error as error:
            raise BadInput(f"{name} is not a table ({error}). {SAVE_AS}") from None


def read_text(source: Source, options: FileOptions) -> RawTable:
    """A table from text in any encoding."""
    content, encoding = _in_utf_8(source, options)
    source = replace(source, content=content.removeprefix(b"\xef\xbb\xbf").removesuffix(b"\x1a"))
    raw = (_arff if _ARFF.match(source.content) else _delimited)(source, options)
    if options.encoding or encoding in _UNICODE:
        return replace(raw, encoding=encoding)
    letters: dict[str, str] = {}  # for each letter that could be wrong, a word that has it
    for word in re.findall(r"[^\x00-\x40|]+", content[:200_000].decode(errors="ignore")):
        letters |= {each: word[:20] for each in word if not each.isascii() and each not in letters}
    words = [f'"{word}"' for word in dict.fromkeys(letters.values())]
    example = f", which gives {', '.join(words[:6])}" if words else ""
    note = (
        f"The text is taken to be in {encoding}{example}. If that is garbled, name the encoding, "
        "as with --set encoding=cp1252 or --set encoding=gbk."
    )
    return replace(raw, encoding=encoding, notes=[note])


def _in_utf_8(source: Source, options: FileOptions) -> tuple[bytes, str]:
    """The text in UTF-8, and the encoding that it had."""
    import chardet

    # Beside Unicode, the first release knew one encoding. And a few new rows show too little to
    # tell theirs by, so it is taken to be that of the model's table.
    likely = "cp1252" if options.conventions == 1 else options.trained and options.trained.encoding
    encoding = (
        options.encoding
        or chardet.detect(
            _words_in(source.content),
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            compat_names=False,
            include_encodings=[*_UNICODE, likely] if likely and likely not in _UNICODE else None,
        )["encoding"]
    )
    try:
        content = source.content
        if encoding and not (encoding == "ascii" and content.isascii()):
            content = content.decode(encoding).encode()
    except UnicodeError:
        raise BadInput(
            f"{source.name} is not text in {encoding}. Name its encoding with --set encoding=NAME, "
            "or save it as UTF-8."
        ) from None
    except LookupError:
        raise BadInput(f'There is no encoding "{encoding}". Try utf-8, cp1252 or gbk.') from None
    if not encoding or b"\0" in content:
        raise BadInput(f"{source.name} is not a table of text. {SAVE_AS}")
    return content, encoding


def _words_in(content: bytes) -> bytes:
    """The different words from the first accented one on. Among digits, chardet takes è for č."""
    if b"\0" in content[:1000] or content.isascii():  # in UTF-16, words are not divided so
        return content
    start = max(0, len(content) - len(content.lstrip(bytes(range(128)))) - 1000)
    end = content.find(b"\n", start + 10**6)
    words = re.findall(rb"[\x40-\xff]+", content[start : end if end > 0 else None])
    return b" ".join(dict.fromkeys(words))


def _first_lines(content: bytes) -> list[str]:
    opening = content[: 200 * MAX_COLUMNS].decode(errors="ignore")  # the cut may part a letter
    return list(islice(io.StringIO(opening, newline=None), HEAD_ROWS))


def _layout(name: str, lines: Sequence[str]) -> _Layout:
    """By the delimiter that the text seems to have, unless blanks divide its lines more evenly."""
    import clevercsv

    sample = "".join(lines[:40])[:20_000]
    dialect = sample and clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|"])

    def evenness(layout: _Layout) -> int:
        widths = [len(row) for row in layout.rows(name, lines[:40]) if len(row) > 1]
        return max(Counter(widths).values(), default=0)

    marked, spaced = _Layout((dialect and dialect.delimiter) or ","), _Layout(" ")
    mostly_marked = 2 * sum(marked.delimiter in line for line in lines) > len(lines)
    if mostly_marked and marked.delimiter in lines[0]:
        return marked
    return spaced if evenness(spaced) > evenness(marked) else marked


def _delimited(source: Source, options: FileOptions) -> RawTable:
    name, lines = source.name, _first_lines(source.content)
    layout = _layout(name, lines)
    head = [[tidy(cell) for cell in row] for row in layout.rows(name, lines)]
    first_row, header = table_start(name, head, options)
    body = [row for row in head[first_row:] if any(row)]
    if header and header[-1] and all(len(row) == len(header) + 1 for row in body):  # noqa: SIM102
        if any(row[-1] for row in body) and len({row[0] for row in body}) == len(body):
            header = ["", *header]  # R writes a name before each row, and none above them
    decimal = options.decimal or decimal_mark(cell for row in body for cell in row)
    decimal = decimal or (options.trained.decimal if options.trained else None)
    doubtful = (c for row in body for c in row if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", c))
    if layout.delimiter == ";" and not decimal and (cell := next(doubtful, None)):
        raise BadInput(
            f'In {name}, "{cell}" could have a decimal point or a thousands point. Say which is '
            "the decimal mark, with --set decimal=. or --set decimal=,"
        )
    width = max(map(len, [header or (), *head]))
    as_text = _text_columns(source, layout, body, header or (), options)
    frame = _cells(source, layout, TableStart(first_row, header), width, decimal, as_text)
    return RawTable(name, frame, decimal, has_header=header is not None)


def _text_columns(
    source: Source,
    layout: _Layout,
    body: Sequence[Sequence[str]],
    header: Sequence[str],
    options: FileOptions,
) -> set[int]:
    """The columns in which digits would lose something by being read as numbers, as 0117 would."""
    if options.conventions == 1:
        return set()
    content, starts = source.content, set[int]()
    count = min(SAMPLE_LINES, 200_000 // max(1, len(header)))
    stride = 1 + len(content) // count
    for at in range(0, len(content), stride):
        starts.add(content.find(b"\n", at, at + stride) + 1)
    pieces = (content[at : at + 100_000].partition(b"\n")[0] for at in starts)
    lines = [line.decode(errors="ignore") for line in pieces if re.search(rb"\b0\d|\d{16}", line)]
    rows = [*body, *(row for line in lines for row in layout.rows(source.name, line.splitlines()))]
    found = {
        at for row in rows for at, cell in enumerate(row) if _NOT_A_NUMBER.fullmatch(cell.strip())
    }
    names = header or [str(at + 1) for at in range(max(map(len, body), default=0))]
    return found | {at for at, title in enumerate(names) if options.holds_codes(title)}


def _cells(
    source: Source,
    layout: _Layout,
    start: TableStart,
    width: int,
    decimal: str | None,
    as_text: Collection[int],
) -> pd.DataFrame:
    name, content, (first_row, header) = source.name, source.content, start
    source.check_size(content.count(b"\n") or content.count(b"\r"), width)
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                io.BytesIO(content),
                sep=r"\s+" if layout.delimiter == " " else layout.delimiter,
                quotechar=layout.quote,
                header=None,
                names=range(width + SURPLUS),
                dtype=dict.fromkeys(as_text, "str"),
                index_col=False,
                skiprows=first_row,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[*MISSING, *(word.upper() for word in MISSING), "NaN"],
                decimal="," if decimal == "," and layout.delimiter != "," else ".",
            )
    except pd.errors.EmptyDataError:
        frame = pd.DataFrame(columns=range(width + SURPLUS))
    except pd.errors.ParserError as error:
        cause = re.sub(r"^.*C error: |Expected \d+ fields|, saw \d+", "", str(error)).strip()
        raise BadInput(
            f"{name} has too many cells, or a quote that is not closed: {cause}. Mend that row."
        ) from None
    frame.index += first_row + 1
    width = len(header) if header else width
    for surplus in frame.columns[width:]:
        if (row := frame[surplus].first_valid_index()) is not None:
            raise BadInput(
                f"{name}, row {row!s}, has more cells than the header's {width}. Put quotes "
                f"around any cell that contains {layout.delimiter!r}, or name every column."
            )
    return named(name, frame.iloc[:, :width], header)


def _arff(source: Source, options: FileOptions) -> RawTable:
    """Lines that declare the columns, and then rows with commas. Braces declare categories."""
    name, content = source.name, source.content
    if not (data := re.search(rb"^[ \t]*@data\b[^\n]*\n", content, re.I | re.M)):
        raise BadInput(f"{name} is an ARFF file with no @data. Check that it was saved whole.")
    declarations = content[: data.end()].decode()
    attributes = _ARFF_ATTRIBUTE.findall(declarations)
    rows = re.sub(rb"(?m)^[ \t]*%[^\n]*", b"", content[data.end() :])
    if rows.lstrip().startswith(b"{"):
        raise BadInput(f"{name} is in ARFF's sparse form. Save it dense, or as CSV.")
    header = [tidy("".join(spellings)) for *spellings, _ in attributes]
    nominal = [at for at, attribute in enumerate(attributes) if attribute[-1]]
    as_text = {*nominal, *(at for at, title in enumerate(header) if options.holds_codes(title))}
    layout = _Layout(",", "'" if re.search(rb"(?m)(?:^|,)\s*'", rows[:1_000_000]) else '"')
    frame = _cells(
        replace(source, content=rows), layout, TableStart(0, header), len(header), ".", as_text
    )
    frame.index += declarations.count("\n")
    return RawTable(name, frame.astype({header[at]: "category" for at in nominal}), ".")
