"""What to read, and how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedrig.datasets.builtin import BUILT_IN, BuiltIn
from fedrig.datasets.formats.files import read_raw_table
from fedrig.datasets.formats.raw import FileOptions, RawTable, from_frame
from fedrig.datasets.reading.screening import is_named_as_code
from fedrig.datasets.tabular.spelling import Names
from fedrig.datasets.tabular.table import Written
from fedrig.errors import BadInput, suggestion

SERIES_KEYS = ("window", "time", "series", "stride", "horizon", "step", "gap", "pivot", "time_unit")


@dataclass(frozen=True)
class ReadOptions:
    """The fields are the settings of the same names."""

    data: str
    target: str | None = None
    site: str | None = None
    group: str | None = None
    split: str | None = None
    test_data: str | None = None
    test_sites: Sequence[str] = ()
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    categories: Sequence[str] = ()
    numbers: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str | Mapping[str, str]] = field(default_factory=dict)
    factors: Mapping[str, Sequence[float]] = field(default_factory=dict)
    sheet: str | None = None
    encoding: str | None = None
    header: bool | None = None
    decimal: str | None = None
    dates: str | None = None
    bins: Sequence[float] = ()
    positive: str | None = None
    conventions: int = 2
    task: str | None = None
    event: str | None = None
    time: str | None = None
    time_unit: str | None = None
    series: Sequence[str] = ()
    window: str | None = None
    stride: str | None = None
    horizon: str | None = None
    step: str | None = None
    gap: str | None = None
    pivot: Sequence[str] = ()
    image_size: Sequence[int] = ()
    # No setting. Whether Y and yes are one, and which spelling stays, depends on a column's other
    # values. So one patient could change how all others are read, and privacy keeps them apart.
    joins_spellings: bool = True

    @property
    def built_in(self) -> BuiltIn | None:
        """The built-in data that `data` names, if it does."""
        found = BUILT_IN.get(self.data)
        return (found.as_series or found) if found and (self.window or self.horizon) else found

    def with_built_in_defaults(self) -> ReadOptions:
        """With the settings of built-in data wherever the user gave none."""
        own = self.built_in.reading if self.built_in else {}
        return replace(self, **{key: getattr(self, key) or value for key, value in own.items()})

    def raw_table(self, wanted: Sequence[str], trained: Written | None = None) -> RawTable:
        """The cells of the built-in table or the file. Its header should have `wanted` names."""
        if built_in := self.built_in:
            return from_frame(self.data, built_in.frame())
        path = Path(self.data)
        if not path.suffix and not path.exists():
            hint = suggestion(self.data, BUILT_IN, "Built in")
            raise BadInput(f'There is no file or built-in table "{self.data}". {hint}')
        categories, former = Names(self.categories), {new: old for old, new in self.rename.items()}

        def holds_codes(name: str) -> bool:
            name = self.rename.get(name, name)
            return is_named_as_code(name) or categories.find(name) is not None

        options = FileOptions(
            [former.get(Names(former).find(name) or "", name) for name in wanted],
            self.sheet,
            self.decimal,
            self.header,
            self.encoding,
            trained,
            holds_codes,
            self.conventions,
        )
        return read_raw_table(path, options)


def column_in(raw: RawTable, wanted: str) -> str:
    """The column's name as the table spells it."""
    names = list(raw.frame.columns)
    if (name := Names(names).find(wanted)) is not None:
        return name
    hint = suggestion(wanted, names, "Its columns are")
    if not raw.has_header:
        hint = (
            "It has no header, so give a column by its position, from 1 to "
            f"{sum(map(str.isdigit, names))}."
        )
    raise BadInput(f'{raw.name} has no column "{wanted}". {hint}')


def time_columns(raw: RawTable, wanted: str) -> list[str]:
    """The column of times, or those of the date and of the time of day."""
    is_pair = wanted.count(",") == 1 and not Names(raw.frame.columns).find(wanted)
    return [column_in(raw, name.strip()) for name in (wanted.split(",") if is_pair else [wanted])]
