"""Charts of a response-time measurement."""

from collections import defaultdict
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator

from fedrig.coordinator.latency.result import LatencyResult, Sweep, Trial
from fedrig.coordinator.report.charts.style import COLOURS, Chart, Panel, short
from fedrig.coordinator.report.latency_tables import NAMES, SWEPT_NAMES, shown_value
from fedrig.protocols.messages.inference import TIERS

_COLOUR_OF = dict(zip(NAMES, (*COLOURS[:3], COLOURS[6]), strict=True))
_TIE = COLOURS[7]
MOST_PANELS = 12


def response_times(result: LatencyResult) -> Chart:
    """The distribution of response times by each route, their parts, and a sweep over one key."""
    sweep = result.sweep if result.sweep and result.sweep.values else None
    panels = [Panel() for _ in range(2 + bool(sweep))]
    axes = [panel.axes for panel in panels]
    routes = result.routes()
    for route, found in routes.items():
        answered = 1 - found.refused / found.requests
        shares = answered * np.arange(len(found.percentiles_ms))
        [panels[0].legend[NAMES[route]]] = axes[0].plot(
            found.percentiles_ms, shares, color=_COLOUR_OF[route]
        )
        if sweep:
            p95 = np.array([trial.routes()[route].p95_ms for trial in sweep.trials], float)
            places = [short(shown_value(v)) if isinstance(v, str) else v for v in sweep.values]
            [panels[2].legend[NAMES[route]]] = axes[2].plot(
                places, p95, "o-", color=_COLOUR_OF[route], clip_on=False
            )
    if sweep:
        axes[2].set(xlabel=SWEPT_NAMES[sweep.of], ylabel="p95 of the answered (ms)", ylim=(0, None))
        if sweep.of != "model":
            axes[2].set_xlim(left=0)
    if result.limit_ms:
        panels[0].legend["Limit"] = axes[0].axvline(result.limit_ms, color=_TIE, linestyle=":")
    axes[0].set(
        xlabel="Response time (ms), on a log scale", ylabel="Answered within it (%)", xscale="log"
    )
    low, high = axes[0].get_xlim()
    axes[0].xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axes[0].xaxis.set_major_formatter("{x:g}")
    axes[0].xaxis.set_minor_formatter("")
    before, names = np.zeros(len(routes)), [NAMES[route] for route in routes]
    for part, colour in zip(("network", "queue", "compute"), (_TIE, *COLOURS[3:5]), strict=True):
        values = [getattr(found, f"{part}_ms") or 0 for found in routes.values()]
        panels[1].legend[part] = axes[1].barh(names, values, left=before, color=colour)
        before += values
    axes[1].set_xlabel("Mean response time (ms)")
    axes[1].set_xlim(0, 1.05 * before.max() or 1)
    return Chart("Measured at the sensors, from when each request was due.", panels)


def who_wins(sweep: Sweep, limit_ms: float) -> Chart:
    """A map of the sweep, coloured by the winner. Keys beyond the second make further panels."""
    keys = sorted(sweep.points[0], key=["patients", "rate", "wan", "model"].index)
    grids: dict[str, dict[tuple[Any, ...], Trial]] = defaultdict(dict)
    for point, trial in zip(sweep.points, sweep.trials, strict=True):
        title = ", ".join(f"{key} {short(shown_value(point[key]))}" for key in keys[2:])
        grids[title][point[keys[0]], point[keys[1]] if keys[1:] else ""] = trial
    legend = {NAMES[role]: Patch(color=_COLOUR_OF[role], alpha=0.5) for role in TIERS}
    panels = []
    for title, grid in islice(grids.items(), MOST_PANELS):
        across, up = (list(dict.fromkeys(values)) for values in zip(*grid, strict=True))
        panels.append(panel := Panel(0.8 + 0.7 * len(up)))
        own, panel.legend = panel.axes, legend | {"A tie": Patch(color=_TIE, alpha=0.5)}
        for (x, y), trial in grid.items():
            _cell(own, across.index(x), up.index(y), trial)
        own.set(title=title, xlabel=SWEPT_NAMES[keys[0]], xlim=(-0.5, len(across) - 0.5))
        own.set(ylabel=SWEPT_NAMES[keys[1]] if keys[1:] else "", ylim=(-0.5, len(up) - 0.5))
        own.set_xticks(range(len(across)), [short(shown_value(x)) for x in across])
        own.set_yticks(range(len(up)), [short(shown_value(y)) for y in up])
    caption = (
        f"Which tier wins, with its share of all requests answered within {limit_ms:g} ms, and its "
        "mean response time."
    )
    if len(grids) > MOST_PANELS:
        caption += " The table has the combinations that are not shown."
    return Chart(caption, panels)


def _cell(axes: Any, x: int, y: int, trial: Trial) -> None:
    colour = _COLOUR_OF[trial.winners[0]] if len(trial.winners) == 1 else _TIE
    axes.bar(x, 1, 1, y - 0.5, color=colour, alpha=0.5, edgecolor="white", linewidth=2)
    if trial.winners:
        best, names = trial.tier(trial.winners[0]), "\n".join(trial.winners)
        text = f"{names}\n{best.within_limit:.0%}\n{best.mean_ms:,.0f} ms"
        axes.text(x, y, text, ha="center", va="center", fontsize=8)
