"""Writing a report on runs or studies."""

from collections.abc import Sequence
from pathlib import Path

from fedrig.coordinator.report import html
from fedrig.coordinator.report.charts.style import drawing
from fedrig.coordinator.report.pages.several import page_of
from fedrig.coordinator.results.folder import fresh_folder
from fedrig.errors import BadInput

_OUR_FOOTER = b"<footer>Made by fedrig "


def write_report(
    folders: Sequence[Path], out: Path | None, figures: Path | None, metric: str | None
) -> Path:
    """Returns the page's path. It may replace an earlier report, and nothing else."""
    if not (folders := [folder.absolute() for folder in folders]):
        raise BadInput("Name at least one run or study.")
    path = out or folders[0] / "report.html"
    if path.exists() and (path.is_dir() or _OUR_FOOTER not in path.read_bytes()):
        raise BadInput(f"{path} exists, and is not a report. Choose another --out.")
    try:
        with drawing():
            html.write(
                page_of(folders, metric), path, fresh_folder(figures, "") if figures else None
            )
    except OSError as error:
        raise BadInput(f"Cannot use {error.filename}: {error.strerror}.") from None
    return path
