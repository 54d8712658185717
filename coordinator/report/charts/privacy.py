"""The chart of what privacy costs: a study's scores against the ε that its variants spent."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from matplotlib.ticker import NullLocator

from fedrig.coordinator.analysis.study_result import Estimate, VariantResult
from fedrig.coordinator.report.charts.style import COLOURS, Chart, Panel, score_range
from fedrig.coordinator.report.findings import METRIC_NAMES

MOST_LINES = 12
_BUDGET_IN_LABEL = re.compile(r"(?:, )?\b(?:epsilon|noise_multiplier)=[^,]*|^(?:none|inf)$")


def by_epsilon(variants: Mapping[str, VariantResult], metric: str) -> Chart | None:
    """Variants that differ only in their budget make one line. None unless two budgets differ."""
    if len({each.epsilon for each in variants.values()}) < 2:
        return None
    lines: dict[str, list[tuple[float | None, Estimate]]] = defaultdict(list)
    for name, each in variants.items():
        if (score := each.estimate(metric)).mean is not None:
            lines[_BUDGET_IN_LABEL.sub("", name).strip(", ")].append((each.epsilon, score))
    axes, shown = (panel := Panel(2.9)).axes, list[float | None]()
    for number, (label, points) in enumerate(list(lines.items())[:MOST_LINES]):
        colour = COLOURS[number % len(COLOURS)]
        for plain in (score.mean for epsilon, score in points if epsilon is None):
            name = f"{label}, no privacy" if label else "No privacy"
            panel.legend[name] = axes.axhline(plain, color=colour, linestyle="--", linewidth=1)
            shown.append(plain)
        found = [
            (e, s.mean, *(s.interval or [s.mean or 0] * 2)) for e, s in points if e is not None
        ]
        if found:
            spent, means, lows, highs = np.array(sorted(found), float).T
            errors, name = [means - lows, highs - means], label or "Private"
            panel.legend[name] = axes.errorbar(
                spent, means, errors, color=colour, linestyle="-", marker="o", capsize=3
            )
            shown += [*lows, *highs]
    ticks = sorted({float(f"{each.epsilon:.2g}") for each in variants.values() if each.epsilon})
    axes.set(xscale="log", xlabel="ε spent (lower is more private)", ylabel=METRIC_NAMES[metric])
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_ylim(score_range(metric, shown))
    caption = "What privacy costs: means over the runs, with 95% intervals."
    if len(lines) > MOST_LINES:
        caption += f" These are the first {MOST_LINES} of {len(lines):,} lines."
    return Chart(caption, [panel])
