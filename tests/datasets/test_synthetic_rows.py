"""`fedrig synth`: nobody's identity comes out, every rule holds, and columns look as they did."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from shell import fedrig as command
from tables import among, patients, saved

import fedrig
from fedrig.datasets.synthetic.counts import class_counts
from fedrig.datasets.synthetic.fidelity import fidelity
from fedrig.datasets.synthetic.usefulness import nearness
from fedrig.datasets.tabular.table import Column, Rows, Schema

QUICK = {"synthetic": {"steps": 250}}  # the rules must hold however little the GAN has learnt


@pytest.mark.slow
def test_nothing_that_names_a_person_comes_out():
    random = np.random.default_rng(1)
    people = patients(40).assign(
        patient_id=range(1, 41),
        wer=[f"Anna {n}. Beispiel" for n in range(40)],
        phone=random.integers(10**9, 10**10, 40),
        x=random.integers(10**5, 10**6, 40),
        born=pd.to_datetime(random.integers(-9000, 9000, 40), unit="D"),
        doctor=random.choice(["Dr A", "Dr B", "Dr C"], 40),
        remark=["call Ann on 0770 900123", *[None] * 39],
        team=random.choice(["Dr Lee", "Prof. Ito"], 40),
        disease=["one of a kind", *["flu", "gout", "mumps"] * 13],
    )
    real = people.loc[people.index.repeat(8)].assign(bmi=random.normal(27, 4, 320).round(1))
    for table in (real, real.drop(columns="patient_id")):
        made = fedrig.synth(table, 2000, target="outcome", **QUICK)
        assert list(made) == list(table) and set(made.disease) == {"flu", "gout", "mumps"}
        assert made.remark.isna().all() and not made.team.isin(table.team).any()
        named = [
            name for name in ("patient_id", "wer", "phone", "x", "born", "doctor") if name in table
        ]
        assert [name for name in named if made[name].isin(table[name]).any()] == []
        assert made.born.between(real.born.min(), real.born.max()).all()


def test_nearness_tells_rows_learnt_by_heart_from_new_ones():
    random = np.random.default_rng(0)
    schema = Schema(
        columns=[Column(name=n, kind="number") for n in "abcde"], target="", classes=[""]
    )
    people = random.normal(size=(300, 5))

    def rows(values):
        return Rows(values + random.normal(0, 0.02, values.shape), np.zeros(len(values), np.int32))

    real, whose = rows(people.repeat(4, axis=0)), np.arange(1200) // 4
    learnt, new = (
        nearness(schema, real, rows(x), whose) for x in (people, random.normal(size=(2000, 5)))
    )
    assert learnt["near_share"] == 1 and new["near_share"] == pytest.approx(0.05, abs=0.03)
    assert new["distance_to_a_person"] == pytest.approx(new["distance_between_people"], rel=0.15)


@pytest.mark.slow
def test_rules_that_hold_in_every_real_row_hold_in_the_made_ones():
    real = patients(
        500,
        admitted=lambda r, f: (
            pd.Timestamp("2023-01-01") + pd.to_timedelta(r.integers(600, size=500), "D")
        ),
        stay=lambda r, f: r.integers(1, 25, 500),
        discharged=lambda r, f: f.admitted + pd.to_timedelta(f.stay, "D"),
        review=lambda r, f: (f.discharged + pd.to_timedelta(r.integers(90, size=500), "D")).mask(
            f.age > 70
        ),
        onset=lambda r, f: (f.age * r.random(500)).round(),
        pregnant=lambda r, f: np.where((f.sex == "F") & (r.random(500) < 0.3), "yes", "no"),
        tested=among("yes", "no"),
        hba1c=lambda r, f: pd.Series(r.normal(6, 1, 500).round(1)).mask(f.tested == "no"),
        ldl=lambda r, f: pd.Series(r.normal(3, 1, 500).round(1)).mask(r.random(500) < 0.4),
        hdl=lambda r, f: pd.Series(r.normal(1.4, 0.4, 500).round(2)).mask(f.ldl.isna()),
        ward=among(*"ABCDEFGH"),
        floor=lambda r, f: f.ward.map(dict(zip("ABCDEFGH", [1, 1, 2, 3, 3, 2, 1, 4], strict=True))),
        band=lambda r, f: np.where(f.bmi >= 30, "obese", np.where(f.bmi >= 25, "over", "normal")),
        months=lambda r, f: 12 * f.age,
        mother=lambda r, f: f.admitted - pd.to_timedelta(r.integers(7000, 30_000, 500), "D"),
        her_age=lambda r, f: (f.admitted - f.mother).dt.days // 365.25,
        visit=among(1, 1, 2, 3),
        since=lambda r, f: r.integers(1, 400, 500) * (f.visit > 1),
        unit=["rare"] * 3 + ["east", "west", "north"] * 165 + ["east"] * 2,
        town=lambda r, f: f.unit.map({"rare": "X", "east": "X", "west": "Y", "north": "Y"}),
    )
    made = fedrig.synth(real, 3000, target="outcome", **QUICK)
    rules = {
        "the stay": (made.discharged - made.admitted).dt.days == made.stay,
        "the review": ~(made.review < made.discharged),
        "the onset": made.onset <= made.age,
        "no pregnant man": (made.sex == "F") | (made.pregnant == "no"),
        "a result if tested": (made.tested == "yes") == made.hba1c.notna(),
        "one panel": made.ldl.isna() == made.hdl.isna(),
        "the floor": made.floor == made.ward.map(real.groupby("ward").floor.first()),
        "the band": (made.band == "obese") == (made.bmi >= 30),
        "her age": ((made.admitted - made.mother).dt.days // 365.25 - made.her_age).abs() <= 1,
        "the first visit": (made.visit == 1) == (made.since == 0),
        "the town": (made.unit == "east") == (made.town == "X"),
        "the months": made.months == 12 * made.age,
    }
    assert [name for name, holds in rules.items() if not holds.all()] == []
    assert len(made) == 3000 and max(made.attrs["column_errors"].values()) < 0.15


@pytest.mark.slow
def test_each_column_comes_out_as_it_was_written():
    def times(random):
        return pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(8000, size=200), "h")

    forms = {
        "zip": (among("02116", "10027", "01002"), r"02116|10027|01002"),
        "code": (among("900000000000207008", "900000000000207009"), r"90000000000020700[89]"),
        "flag": (among(True, False), "True|False"),
        "compact": (lambda r, f: times(r).strftime("%Y%m%d"), r"2023\d{4}"),
        "dmy": (lambda r, f: times(r).strftime("%d/%m/%y"), r"[0-3]\d/(0\d|1[0-2])/23"),
        "zoned": (
            lambda r, f: times(r).strftime("%Y-%m-%dT%H:%M:%S+09:00"),
            r"2023-..-..T..:00:00\+09:00",
        ),
        "bp": (
            lambda r, f: [f"{a}/{a - b}" for a, b in r.integers([100, 20], [180, 50], (200, 2))],
            r"1\d\d/\d+",
        ),
        "crp": (
            lambda r, f: [f"{x:.1f}" if x > 5 else "<5" for x in r.lognormal(2, 1, 200)],
            r"<5|([5-9]|\d\d+)(\.\d)?",
        ),
        "dose": (lambda r, f: [f"{x} mg" for x in r.integers(100, 900, 200)], r"\d{3} mg"),
        "took": (
            lambda r, f: [f"{m // 60:02}:{m % 60:02}" for m in r.integers(600, size=200)],
            r"0\d:[0-5]\d",
        ),
        "child": (
            lambda r, f: [
                f"{m} months" if m < 24 else f"{m // 12} years" for m in r.integers(1, 120, 200)
            ],
            r"(1?\d|2[0-4]) months|\d years",
        ),
        "tiny": (lambda r, f: r.integers(1000, 9000, 200) / 1e9, r"0\.00000\d{1,4}"),
    }
    real = patients(**{name: cells for name, (cells, _) in forms.items()})
    command("synth", saved(real), "--out", "made.csv", "--set", "synthetic.steps=250")
    made = pd.read_csv("made.csv", dtype=str)
    assert list(made) == list(real) and made.code.nunique() == 2 and (made.crp == "<5").any()
    assert [
        name for name, (_, form) in forms.items() if not made[name].str.fullmatch(form).all()
    ] == []
    assert pd.to_datetime(made.compact, format="%Y%m%d").dt.year.eq(2023).all()


@pytest.mark.slow
def test_a_frame_keeps_its_types_and_a_file_its_decimal_commas():
    real = patients(
        flag=lambda r, f: r.random(200) < 0.5,
        ward=lambda r, f: pd.Categorical(r.choice([7, 12], 200)),
        stay=lambda r, f: pd.to_timedelta(r.integers(900, size=200), "min"),
        seen=lambda r, f: pd.date_range("2023-01-01", periods=200, tz="Asia/Tokyo"),
    )
    made = fedrig.synth(real, **QUICK)
    assert [dtype.kind for dtype in made.dtypes] == list(
        "ifOObOmM"
    ) and made.ward.dtype == "category"
    assert str(made.seen.dt.tz) == "Asia/Tokyo" and (made.seen.dt.hour == 0).all()
    command(
        "synth",
        saved(patients(), sep=";", decimal=","),
        "--out",
        "m.csv",
        "--set",
        "synthetic.steps=250",
    )
    assert "." not in Path("m.csv").read_text()
    assert pd.read_csv("m.csv", sep=";", decimal=",").bmi.between(10, 45).all()


@pytest.mark.parametrize(
    ("total", "balance", "alone", "expected"),
    [
        (30, True, False, [0, 30, 0, 0]),
        (60, True, False, [0, 50, 0, 10]),
        (230, True, False, [30, 120, 0, 80]),
        (30, True, True, [10, 10, 0, 10]),
        (32, False, False, [20, 2, 0, 10]),
    ],
)
def test_rows_go_to_the_smallest_classes_first_and_never_to_an_absent_one(
    total, balance, alone, expected
):
    assert class_counts(np.array([100, 10, 0, 50]), total, balance, alone).tolist() == expected


def test_fidelity_agrees_with_scipy_and_pandas():
    random = np.random.default_rng(0)
    real, made = (
        np.column_stack([random.normal(m, 1, 200), random.integers(3, size=200)]) for m in (0, 1)
    )
    made[:20] = real[:20]
    found = fidelity([Column(name=name, kind="number") for name in "ab"], real, made)
    assert list(found.pop("column_errors")) == ["a", "b"]
    variation = (
        np.abs(np.bincount(real[:, 1].astype(int)) - np.bincount(made[:, 1].astype(int))).sum()
        / 400
    )
    spearman = [pd.DataFrame(side).corr("spearman")[0][1] for side in (real, made)]
    assert found == pytest.approx(
        {
            "column_error": (ks_2samp(real[:, 0], made[:, 0]).statistic + variation) / 2,
            "pair_error": abs(spearman[0] - spearman[1]),
            "copied_share": 0.1,
        }
    )
