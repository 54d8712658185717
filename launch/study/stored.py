"""Opening a study's folder."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from fedrig.coordinator.analysis.study_result import STUDY_FILE, StudyResult
from fedrig.coordinator.report.study_tables import cell_records, summary_records, test_records
from fedrig.coordinator.results.files import read_json
from fedrig.errors import BadInput
from fedrig.protocols.config.schema import METRICS


class Study:
    """A study's folder.

    Example:
        study = fedrig.compare(vary={"strategy": ["fedavg", "scaffold"]}, seeds=10)
        study.summary[["variant", "accuracy", "accuracy_low", "accuracy_high"]]
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        if not (self.folder / STUDY_FILE).is_file():
            raise BadInput(f"{folder} holds no study. Give a folder that `fedrig compare` made.")

    def __repr__(self) -> str:
        return f"fedrig.Study({str(self.folder)!r})"

    @cached_property
    def result(self) -> dict[str, Any]:
        """What `study.json` holds."""
        return read_json(self.folder / STUDY_FILE)

    @cached_property
    def typed_result(self) -> StudyResult:
        """The same, with attributes in place of keys."""
        return StudyResult.read(self.folder / STUDY_FILE)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row per variant."""
        frame = pd.DataFrame(summary_records(self.typed_result))
        return frame.astype({name: float for name, cells in frame.items() if cells.isna().all()})

    @cached_property
    def tests(self) -> pd.DataFrame:
        """One row per metric and pair of variants."""
        return pd.DataFrame(test_records(self.typed_result))

    @cached_property
    def cells(self) -> pd.DataFrame:
        """One row per run, with its folder inside the study's, or the error that ended it."""
        return pd.DataFrame(cell_records(self.typed_result)).astype(dict.fromkeys(METRICS, float))
