"""Saying which of several runs or variants is best, and when that is a tie."""

from collections.abc import Callable, Mapping, Sequence

from fedrig.coordinator.analysis.metric_kinds import LOWER_IS_BETTER, merit
from fedrig.coordinator.analysis.statistics import holm, paired_test
from fedrig.coordinator.analysis.study_result import Estimate, StudyResult
from fedrig.coordinator.report.findings import in_sentence
from fedrig.coordinator.report.format import listing, number, with_interval

LEVEL = 0.05
CLOSE = (
    0.01  # a gap in a score, or this share of a loss, that is a tie unless it is shown to be real
)
MOST_NAMED = 6
ONE_RUN = "one run of each cannot rule out chance"
# Given the leader and its rivals, whether it is clearly ahead of each.
Judge = Callable[[str, Sequence[str]], Sequence[bool]]


def ranking(metric: str, scores: Mapping[str, Estimate], judge: Judge, doubt: str) -> str | None:
    """Names a winner only if it is clearly ahead of all others. None with fewer than two scores.

    Scores that read the same are a tie, whatever the judge says. A wide gap that the judge doubts
    is no tie and no win, and `doubt` says why.
    """
    means = {name: each.mean for name, each in scores.items() if each.mean is not None}
    if len(means) < 2:
        return None
    leader, *rivals = sorted(means, key=lambda name: -merit(metric, means[name]))
    best = means[leader]
    near = CLOSE * (best if metric in LOWER_IS_BETTER else 1)
    tied, unsure, behind = list[str](), list[str](), list[str]()
    for name, is_clear in zip(rivals, judge(leader, rivals), strict=True):
        if number(means[name]) == number(best) or (
            not is_clear and abs(means[name] - best) <= near
        ):
            tied.append(name)
        else:
            (behind if is_clear else unsure).append(name)

    def named(names: list[str]) -> str:
        return listing([f'"{name}" ({number(means[name])})' for name in names], MOST_NAMED)

    what, shown = in_sentence(metric), with_interval(best, scores[leader].interval)
    if tied:
        words = f"It is a tie for the best {what}: {named([leader, *tied])}."
    elif unsure:
        words = f'There is no clear winner. "{leader}" has the best {what}: {shown}.'
    else:
        words = f'"{leader}" wins, with the best {what}: {shown}.'
    if unsure:
        words += f" Behind, though {doubt}: {named(unsure)}."
    return words + (f" Clearly behind: {named(behind)}." if behind else "")


def by_intervals(scores: Mapping[str, Estimate]) -> Judge:
    """For one run of each: a lead is clear if the two 95% intervals do not overlap."""

    def is_clear(ours: Estimate, theirs: Estimate) -> bool:
        if not (ours.interval and theirs.interval):
            return False
        return ours.interval[0] > theirs.interval[1] or theirs.interval[0] > ours.interval[1]

    return lambda leader, rivals: [is_clear(scores[leader], scores[name]) for name in rivals]


def by_paired_tests(study: StudyResult) -> Judge:
    """For a study: a lead is clear if its paired test stands after Holm's correction.

    A study usually tests against its first variant only. The leader's other pairs are tested here,
    and corrected together with all of the study's.
    """
    tests = study.tests[study.metric]
    stored = {frozenset((test.variant, test.against)): test for test in tests}
    unlike = {test.variant for test in tests if test.unlike_rows}
    values: dict[str, dict[str, float]] = {name: {} for name in study.variants}
    for cell in study.cells:
        if (value := getattr(cell, study.metric)) is not None:
            values[cell.variant][cell.repeat] = value

    def p_of(one: str, other: str) -> float | None:
        repeats = [repeat for repeat in values[one] if repeat in values[other]]
        if unlike & {one, other}:
            return None
        return paired_test(*([values[name][r] for r in repeats] for name in (one, other))).p

    def judge(leader: str, rivals: Sequence[str]) -> list[bool]:
        found = {name: stored.get(frozenset((leader, name))) for name in rivals}
        new = [name for name, test in found.items() if not test]
        adjusted = holm([*(p_of(leader, name) for name in new), *(test.p for test in tests)])
        p = {name: test.p_holm for name, test in found.items() if test}
        p |= zip(new, adjusted, strict=False)
        return [(each := p[name]) is not None and each < LEVEL for name in rivals]

    return judge
