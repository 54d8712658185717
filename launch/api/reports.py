"""Writing a report from Python."""

from pathlib import Path

from fedrig.errors import BadInput
from fedrig.launch.api.runs import Run, StrPath
from fedrig.launch.api.studies import Study

_OUR_FOOTER = b"<footer>Made by fedrig "


def report(
    *runs: Run | Study | StrPath, out: StrPath | None = None, figures: StrPath | None = None
) -> Path:
    """One HTML page for runs or studies, by default `report.html` in the first one's folder.

    `figures` names a new folder that gets every chart as SVG and PDF.
    """
    folders = [run.folder if isinstance(run, Run | Study) else Path(run).absolute() for run in runs]
    if not folders:
        raise BadInput("Name at least one run or study.")
    path = Path(out) if out else folders[0] / "report.html"
    if path.exists() and (path.is_dir() or _OUR_FOOTER not in path.read_bytes()):
        raise BadInput(f"{path} exists, and is not a report. Choose another --out.")

    from fedrig.coordinator.report import html
    from fedrig.coordinator.report.charts.style import drawing
    from fedrig.coordinator.report.combined_page import page_of
    from fedrig.coordinator.results.folder import fresh_folder

    try:
        with drawing():
            html.write(page_of(folders), path, fresh_folder(Path(figures), "") if figures else None)
    except OSError as error:
        raise BadInput(f"Cannot use {error.filename}: {error.strerror}.") from None
    return path
