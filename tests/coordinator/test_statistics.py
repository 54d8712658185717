import numpy as np
import pytest
from scipy import stats

from fedrig.coordinator.analysis.intervals import intervals_for, wilson
from fedrig.coordinator.analysis.metrics import from_counts, importance, margins
from fedrig.coordinator.analysis.statistics import holm, mean_interval, paired_test
from fedrig.coordinator.report.tables import TextTable
from fedrig.coordinator.results.files import as_csv
from fedrig.protocols.messages.evaluation import unit_moments

# The PSOFed-HD paper's Table 5: TN, FP, FN, TP, then each figure with its interval.
TABLE_5 = """
147 6 16 64    .9143 .8253 .9601  .8000 .6995 .8730  .9056 .8612 .9368  .8533 .7826 .9068
133 12 30 58   .8286 .7238 .8991  .6591 .5553 .7496  .8197 .7653 .8638  .7342 .6514 .8098
122 16 42 53   .7681 .6560 .8519  .5579 .4577 .6536  .7511 .6918 .8022  .6463 .5595 .7263
106 23 58 46   .6667 .5493 .7665  .4423 .3506 .5381  .6524 .5892 .7106  .5318 .4417 .6207
129 2 41 37    .9487 .8311 .9858  .4744 .3674 .5838  .7943 .7344 .8435  .6325 .5242 .7314
150 2 22 59    .9672 .8881 .9910  .7284 .6228 .8133  .8970 .8513 .9298  .8310 .7519 .8889
124 8 1 76     .9048 .8232 .9509  .9870 .9300 .9977  .9569 .9202 .9772  .9441 .8971 .9740
"""


@pytest.mark.parametrize("line", TABLE_5.strip().splitlines(), ids=range(7))
def test_figures_and_intervals_from_a_confusion_matrix(line):
    numbers = np.array(line.split(), float)
    confusion, expected = numbers[:4].reshape(2, 2), numbers[4:].reshape(4, 3)
    figures, intervals = (
        from_counts(*margins(confusion), importance(confusion.sum(1))),
        intervals_for(confusion),
    )
    for name, (value, *ends) in zip(
        ("precision", "recall", "accuracy", "f1"), expected, strict=True
    ):
        assert figures[name] == pytest.approx(value, abs=1e-4)
        assert intervals[name] == pytest.approx(ends, abs=0.01 if name == "f1" else 1e-4)


def test_paired_and_welch_tests():
    found = paired_test([0.88, 0.90, 0.86, 0.89, 0.87], [0.80, 0.85, 0.79, 0.80, 0.81])
    assert (found.t, found.welch_t) == pytest.approx((9.8995, 5.5340), abs=1e-4)
    assert (found.p, found.welch_p) == pytest.approx((0.000584, 0.000869), abs=1e-6)
    assert found.normality_p > 0.9
    assert paired_test([1, 1, 1, 1, 1, 9], [0] * 6).normality_p < 0.01


def test_differences_that_never_vary_claim_nothing():
    assert paired_test([0.8, 0.7], [0.8, 0.7]).p == 1
    assert paired_test([0.8, 0.7], [0.7, 0.6]).p is None
    assert paired_test([], []).difference is None


def test_a_t_interval_and_holms_correction():
    half = 4.3027 / 3**0.5  # the t table's value for 2 degrees of freedom; the deviation is 1
    assert mean_interval([1, 2, 3]).interval == pytest.approx([2 - half, 2 + half], abs=1e-4)
    assert holm([0.04, None, 0.01, 0.03, 0.9]) == pytest.approx([0.09, None, 0.04, 0.09, 0.9])


def test_users_text_stays_text_in_every_form():
    sheet = TextTable("50% & more", ["a_b", "n"], [[r"x|<b>\input", "1"]])
    assert r"| x\|\<b>\\input | 1 |" in " ".join(sheet.markdown().split())
    assert r"50\% \& more" in sheet.latex() and r"\textbackslash{}input" in sheet.latex()
    assert as_csv([{"=a": "@b", "c": "-1.5", "d": -2, "e": "-x"}]) == "'=a,c,d,e\n'@b,-1.5,-2,'-x\n"


@pytest.mark.parametrize(("hits", "tries"), [(0, 5), (3, 7), (150, 184), (40, 40)])
def test_wilsons_interval_is_scipys(hits, tries):
    expected = stats.binomtest(hits, tries).proportion_ci(method="wilson")
    assert wilson(hits, tries) == pytest.approx(tuple(expected), abs=1e-4)


def patients(random, count, rows):
    """Rows of patients, each of whom the model gets right 55% or 95% of the time."""
    units = np.repeat(np.arange(count), rows)
    labels = random.integers(2, size=len(units)).astype(np.int32)
    is_right = random.random(len(units)) < random.choice([0.55, 0.95], count)[units]
    said = np.where(is_right, labels, 1 - labels)
    confusion = np.bincount(2 * labels + said, minlength=4).reshape(2, 2).astype(float)
    return confusion, unit_moments(units, labels, said, 2)


def test_intervals_by_patient_cover_the_truth_where_those_by_row_do_not():
    random, covered = np.random.default_rng(0), []
    for _ in range(150):
        confusion, moments = patients(random, 12, 200)
        by_patient, by_row = intervals_for(confusion, moments), intervals_for(confusion)
        found = [by_patient[name] for name in ("accuracy", "recall", "f1")] + [by_row["accuracy"]]
        covered.append([low <= 0.75 <= high for low, high in found])
    *by_patient, by_row = np.mean(covered, axis=0)
    assert min(by_patient) > 0.9 and by_row < 0.4


def test_one_patient_gives_no_interval():
    assert set(intervals_for(*patients(np.random.default_rng(0), 1, 200)).values()) == {None}
