"""From an attack's scores for members and for others to how well it tells them apart."""

from math import exp
from typing import TypedDict

import numpy as np
from scipy import stats
from sklearn.metrics import roc_curve

from fedrig.datasets.tabular.table import Values

LEVEL = 0.05
# Shares of all scores at which the attack may draw its line. They are fixed beforehand, so that the
# bound on ε can allow for having tried each.
_LINES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995)


class AuditResult(TypedDict):
    """What `fedrig.audit` returns. A member is a patient whose rows were trained on."""

    attack: str
    members: int
    others: int
    auc: float  # the chance that a member scores above another patient; 0.5 is guessing
    interval: list[float]  # of that, at 95%
    leaks: bool  # whether the interval lies above 0.5
    found_at_10_percent: float  # the members that it finds while it accuses a tenth of the others
    epsilon_at_least: float  # with 95% confidence, no smaller ε could hold
    epsilon: float | None  # that the run states
    most_auc: float | None  # that any attack could reach under that ε
    notes: list[str]


def verdict(
    attack: str,
    members: Values,
    others: Values,
    epsilon: float | None,
    delta: float,
    notes: list[str],
) -> AuditResult:
    """A higher score says "member". The interval is DeLong's."""
    ranks = stats.rankdata(np.concatenate([members, others]))
    above = (ranks[: len(members)] - stats.rankdata(members)) / len(others)
    below = (ranks[len(members) :] - stats.rankdata(others)) / len(members)
    auc, error = float(above.mean()), np.hypot(stats.sem(above), stats.sem(below))
    low, high = np.clip(auc + np.array([-1, 1]) * stats.norm.isf(LEVEL / 2) * error, 0, 1).tolist()
    is_member = np.arange(len(ranks)) < len(members)
    accused, found, _ = roc_curve(is_member, ranks)
    return AuditResult(
        attack=attack,
        members=len(members),
        others=len(others),
        auc=auc,
        interval=[low, high],
        leaks=low > 0.5,
        found_at_10_percent=float(np.interp(0.1, accused, found)),
        epsilon_at_least=least_epsilon(members, others, delta),
        epsilon=epsilon,
        most_auc=None if epsilon is None else 1 - (1 - delta) ** 2 / (1 + exp(min(epsilon, 50))),
        notes=notes,
    )


def least_epsilon(members: Values, others: Values, delta: float) -> float:
    """Under ε and δ, no test's rate among members exceeds e^ε times that among others, plus δ. Nor
    the other way round. Each rate is taken at the cautious end of Clopper and Pearson's interval.
    """
    lines = np.quantile(np.concatenate([members, others]), _LINES)[:, None]
    level, found = LEVEL / (4 * len(_LINES)), [1.0]
    for often, seldom in ((members > lines, others > lines), (others <= lines, members <= lines)):
        hits, misses = often.sum(axis=1), seldom.sum(axis=1)
        least = stats.beta.ppf(level, hits, often.shape[1] - hits + 1)
        most = stats.beta.isf(level, misses + 1, seldom.shape[1] - misses)
        found += ((np.nan_to_num(least) - delta) / np.nan_to_num(most, nan=1.0)).tolist()
    return float(np.log(max(found)))
