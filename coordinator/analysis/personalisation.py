"""Setting the personalised models beside the global one: overall, by edge, and at their worst."""

from collections.abc import Iterable
from math import ceil
from statistics import fmean

from fedrig.coordinator.results.result import Metrics, Pair, PartResult, Personalisation


def personalisation(
    whole: PartResult, edges: Iterable[PartResult], metric: str
) -> Personalisation | None:
    """None if no edge has a personalised model that could be scored."""

    def both(part: PartResult) -> list[float | None]:
        return [figure(scores) for scores in (part.global_model, part.personalised)]

    def figure(scores: Metrics | None) -> float | None:
        """An edge's own R² would be far below 0 wherever its few targets happen to be alike. So
        its errors are set against the variance of all test rows."""
        pooled = whole.personalised
        if metric == "r2" and scores and scores.rmse and pooled and pooled.rmse and pooled.r2:
            return 1 - (scores.rmse / pooled.rmse) ** 2 * (1 - pooled.r2)
        return getattr(scores, metric, None)

    if not whole.personalised:
        return None
    # An edge without a model of its own would use the global one, so it counts with that.
    pairs = [both(e if e.personalised else _with_global(e)) for e in edges]
    known = [(shared, own) for shared, own in pairs if shared is not None and own is not None]
    ranked = [sorted(pair[side] for pair in known) for side in (0, 1)]

    def mean_of_lowest(count: int) -> Pair:
        shared, own = (fmean(figures[:count]) if figures else None for figures in ranked)
        return Pair(global_model=shared, personalised=own)

    shared, own = both(whole)
    return Personalisation(
        metric=metric,
        edges=len(known),
        overall=Pair(global_model=shared, personalised=own),
        mean_over_edges=mean_of_lowest(len(known)),
        worst_tenth=mean_of_lowest(ceil(len(known) / 10)),
    )


def _with_global(edge: PartResult) -> PartResult:
    return edge.model_copy(update={"personalised": edge.global_model})
