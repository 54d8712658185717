import numpy as np
import pytest
from tables import patients, read

from fedrig.datasets.private.patients import histogram, one_value_each, split_by_tosses
from fedrig.datasets.private.scales import MAGNITUDE_CUTS, from_magnitudes
from fedrig.datasets.private.stand_in import ColumnBins
from fedrig.datasets.split import SplitRule

COLUMNS = {
    "pH": lambda r, n: r.normal(7.38, 0.07, n),
    "days": lambda r, n: r.normal(19_000, 300, n),
    "both signs": lambda r, n: r.normal(-1, 4, n),
    "tiny": lambda r, n: r.lognormal(-8, 0.3, n),
    "flag": lambda r, n: (r.random(n) < 0.3) * 1.0,
    "with a stray": lambda r, n: np.append(r.normal(60, 15, n - 1), 1e12),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_noisy_histograms_find_a_columns_scale_with_no_range_given(name):
    random, noise = np.random.default_rng(0), 40
    values = COLUMNS[name](random, 3000)

    def noisy(cuts):
        return histogram(values, cuts) + random.normal(0, noise, len(cuts) + 1)

    scale = from_magnitudes(noisy(MAGNITUDE_CUTS), noise)
    for _ in range(3):
        scale, is_crowded = scale.refined(noisy(scale.cuts(16)), noise)
        if not is_crowded:
            break
    mean, deviation = values[:-1].mean(), values[:-1].std()
    assert abs(scale.mean - mean) < deviation / 2
    assert 0.6 < scale.deviation / deviation < 2


def test_noise_alone_is_seldom_taken_for_a_scale():
    noise = np.random.default_rng(0).normal(0, 50, (200, len(MAGNITUDE_CUTS) + 1))
    assert sum(from_magnitudes(each, 50) is not None for each in noise) <= 10


def test_a_patient_with_many_rows_has_one_measured_value_in_each_column():
    table, people = read(patients(60, bmi=[np.nan, 20.5, 30.5] * 20)), np.repeat([7, 3, 9], 20)
    found = one_value_each(table.schema, table.rows, people, np.random.default_rng(0))
    assert found.shape == (3, 3) and set(found[:, 1]) <= {20.5, 30.5}
    assert found[0, 0] in table.rows.values[20:40, 0]


def test_one_more_patient_moves_nobody_else_across_the_split():
    frame, rule = patients(500), SplitRule(validation=0.1)
    frame.loc[0, "sex"] = "a new one, which sorts first"
    fewer, every = (split_by_tosses(read(frame[at:]), rule, 0).uses for at in (1, 0))
    assert every[1:].tolist() == fewer.tolist()
    assert np.bincount(every) / 500 == pytest.approx([0.72, 0.2, 0.08], abs=0.05)


def test_a_stand_in_column_has_only_the_codes_that_stand_out_of_the_noise():
    random, bins = np.random.default_rng(0), ColumnBins(None, 1, 7.99)
    exact = np.bincount(bins.cells_of(np.repeat([1.0, 2, 4], [500, 300, 200])), minlength=bins.size)
    [shares] = bins.shares(exact + random.normal(0, 10, (1, bins.size)), np.array([1000.0]), 10)
    made = bins.drawn(random.choice(bins.size, 5000, p=shares / shares.sum()), random)
    codes, counts = np.unique(made, return_counts=True)
    assert codes.tolist() == [1, 2, 4]
    assert counts / 5000 == pytest.approx([0.5, 0.3, 0.2], abs=0.04)
