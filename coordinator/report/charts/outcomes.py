"""Charts of a regression, a survival model and early warnings, from a run's own CSV files."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedrig.coordinator.report.charts.style import REFERENCE, Chart, Panel, short, whole_ticks
from fedrig.coordinator.report.format import count_of
from fedrig.coordinator.report.tables import TextTable
from fedrig.datasets.form import SECONDS

MOST_POINTS = 3000


def outcome_blocks(folder: Path, task: str, target: str) -> list[Chart | TextTable]:
    """Empty for classes, and where the test rows' predictions are not in the folder."""
    if task == "classification" or not (file := folder / "predictions.csv").is_file():
        return []
    rows = pd.read_csv(file)
    return (
        [_errors(rows, short(target))] if task == "regression" else _survival(rows, short(target))
    )


def _errors(rows: pd.DataFrame, target: str) -> Chart:
    panels = Panel(3.0), Panel(3.0)
    points, errors = (panel.axes for panel in panels)
    some, ends = rows.iloc[:: 1 + len(rows) // MOST_POINTS], [rows.label.min(), rows.label.max()]
    points.plot(ends, ends, **REFERENCE)
    points.scatter(some.label, some.prediction, s=8, alpha=0.5, linewidths=0)
    points.set(xlabel=f"True {target}", ylabel=f"Predicted {target}")
    found = rows.prediction - rows.label
    errors.hist(found[np.isfinite(found)], 30)
    errors.set(xlabel="Predicted minus true", ylabel="Test rows")
    drawn = f" {len(some):,} of the {len(rows):,} are drawn." if len(some) < len(rows) else ""
    if lost := int((~np.isfinite(found)).sum()):
        drawn += f" {count_of(lost, 'prediction')} could not be drawn, being no finite number."
    return Chart(f"Test rows: one that is on the line is predicted exactly.{drawn}", panels)


def kaplan_meier(
    times: NDArray[np.float64], events: NDArray[np.float64]
) -> tuple[NDArray[np.float64], ...]:
    """The distinct times, and the estimated share who have had no event by each."""
    distinct, at, leaving = np.unique(times, return_inverse=True, return_counts=True)
    at_risk = len(times) - np.cumsum(leaving) + leaving
    return distinct, np.cumprod(1 - np.bincount(at, events) / at_risk)


def _survival(rows: pd.DataFrame, target: str) -> list[Chart | TextTable]:
    axes, lines = (panel := Panel(2.9)).axes, []
    thirds = np.searchsorted(rows.prediction.quantile([1 / 3, 2 / 3]), rows.prediction)
    for third, name in enumerate(("Lowest", "Middle", "Highest")):
        if len(own := rows[thirds == third]):
            times, shares = kaplan_meier(own.label.to_numpy(float), own.event.to_numpy(float))
            [line] = axes.step(np.append(0, times), np.append(1, shares), where="post")
            panel.legend[f"{name} risk"] = line
            half = times[shares <= 0.5 + 1e-9]
            median = f"{half[0]:,.6g}" if len(half) else "not reached"
            lines.append([name, f"{len(own):,}", f"{own.event.sum():,}", median])
            left = np.flatnonzero(np.isin(times, own.label[own.event == 0]))[:: 1 + len(own) // 200]
            axes.scatter(
                times[left], shares[left], 20, color=line.get_color(), marker="|", linewidths=0.6
            )
    axes.set(
        xlabel=f"Time ({target})", ylabel="Share with no event yet", ylim=(0, 1.02), xlim=(0, None)
    )
    caption = (
        "Kaplan-Meier curves of the test rows, in thirds by the risk that the model gave. With a "
        "good model, the highest risk falls soonest. A tick is where a follow-up ended."
    )
    numbers = "The same thirds. By the median time, half are estimated to have had the event."
    return [
        Chart(caption, [panel]),
        TextTable(numbers, ["Risk", "Rows", "Events", "Median time"], lines),
    ]


def alarm_chart(folder: Path, unit: str) -> Chart | None:
    """Each test patient's warning time and false alarms."""
    if not (file := folder / "patients.csv").is_file():
        return None
    patients = pd.read_csv(file)
    panels = Panel(), Panel()
    warned, false = (panel.axes for panel in panels)
    times = patients.filter(like="warning_time").iloc[:, 0].dropna()
    if unit == SECONDS and times.max() > 300:
        times, unit = (times / 3600, "h") if times.max() > 5 * 3600 else (times / 60, "min")
    warned.hist(times, 12, range=(0, times.max() if len(times) else 1))
    warned.set(
        xlabel=f"Warning time{f' ({unit})' if unit else ''}", ylabel="Patients who were warned"
    )
    warned.set_xlim(left=0)
    most = int(patients.false_alarms.max())
    step = 1 + most // 30
    false.hist(patients.false_alarms, np.arange(0, max(most, 4) + step + 1, step) - 0.5, rwidth=0.9)
    false.set_xlim(left=-0.5)
    for axis in (warned.yaxis, false.xaxis, false.yaxis):
        whole_ticks(axis)
    false.set(xlabel="False alarms", ylabel="Patients")
    return Chart("The test patients. patients.csv has a line for each.", panels)
