"""New rows are read as the model's table was, and checked against what it saw."""

import numpy as np
import pandas as pd
import pytest
from shell import fedrig as command
from tables import among, patients, read, saved

import fedrig
from fedrig.datasets.sources import read_new_examples
from fedrig.datasets.tabular.encoding import Encoding, TableSummary
from fedrig.errors import BadInput


def trained_on(frame, least=1, file=None, **options):
    table = read(file or frame, **options)
    summary = TableSummary.of(table.schema, table.rows, least)
    return Encoding.merged(table.schema, [summary]).model_copy(update={"written": table.written})


def new(encoding, frame, accept=(), saving=None, **given):
    return read_new_examples(
        {"data": saved(frame, "new.csv", **saving or {}), **given}, encoding, None, accept
    )


def days(text):
    return (pd.Timestamp(text) - pd.Timestamp(0)).days


def test_synonyms_of_the_training_spellings_are_understood_both_ways():
    encoding = trained_on(patients(smoker=among(True, False), treated=among(0, 1)))
    rows = patients(2, sex=["male", "Female"], smoker=[1, 0], treated=["Yes", "no"])
    found = new(encoding, rows)
    assert encoding.columns[2].categories == ["f", "m"] and encoding.columns[3].categories == [
        "false",
        "true",
    ]
    assert found.rows.values[:, 2:].tolist() == [[1, 1, 1], [0, 0, 0]] and not found.notes


@pytest.mark.parametrize(
    ("form", "meant"), [("%d/%m/%Y", "2023-03-04"), ("%m/%d/%Y", "2023-04-03")]
)
def test_an_ambiguous_date_has_the_order_of_training_and_a_clear_one_its_own(form, meant):
    encoding = trained_on(patients(seen=pd.date_range("2023-01-01", periods=200).strftime(form)))
    assert new(encoding, patients(1, seen="04/03/2023")).rows.values[0, 3] == days(meant)
    for clear in ("25/03/2023", "03/25/2023"):
        assert new(encoding, patients(1, seen=clear)).rows.values[0, 3] == days("2023-03-25")


def test_codes_pairs_limits_and_durations_in_a_single_row():
    frame = patients(
        x=among("0117", "117", "0420"),
        bp=lambda r, f: [f"{100 + n % 70}/{60 + n % 30}" for n in range(200)],
        crp=lambda r, f: f.bmi.astype(object).mask(f.age < 40, "<5"),
        stay=lambda r, f: [f"{n % 9}h {n % 50}min" for n in range(200)],
    )
    encoding = trained_on(frame)
    found = new(encoding, patients(1, x="0117", bp="128/84", crp="<5", stay="90 min"))
    assert encoding.columns[3].categories[0] == "0117"
    assert found.rows.values[0, 3:].tolist() == [0, 128, 84, 5, 1.5]


def test_the_encoding_the_missing_header_and_the_amendments_are_those_of_training():
    frame = patients(
        sex=among("muž", "žena"), ward=among("přední", "zadní"), dose=lambda r, f: f.age / 2
    )
    saving = {"encoding": "cp1250", "header": False}
    options = {"factors": {"6": [2.0]}, "labels": {"3": {"muž": "M"}}, "rename": {"1": "age"}}
    encoding = trained_on(
        None, file=saved(frame, **saving), target="4", encoding="cp1250", **options
    )
    found = new(encoding, frame[:1].assign(sex="muž", ward="přední"), saving=saving)
    assert found.rows.values.tolist() == [[frame.age[0], frame.bmi[0], 0, 0, frame.age[0]]]


def measured(seed, rows):
    random = np.random.default_rng(seed)
    return patients(
        rows,
        seed,
        glucose=random.lognormal(4.65, 0.25, rows).round(),
        creatinine=random.lognormal(0, 0.6, rows).round(2),
        temperature=random.normal(37.2, 0.7, rows).round(1),
        weight=random.normal(78, 14, rows).round(),
        rare=(random.random(rows) < 0.03).astype(int),
    )


@pytest.mark.parametrize("least", [1, 5], ids=["with ranges", "from own data"])
@pytest.mark.parametrize(
    ("name", "factor", "offset"),
    [("glucose", 1 / 18, 0), ("creatinine", 88.4, 0), ("temperature", 1.8, 32), ("weight", 2.2, 0)],
)
def test_a_column_in_another_unit_is_refused_until_it_is_converted(least, name, factor, offset):
    encoding, rows = trained_on(measured(0, 500), least), measured(1, 30)
    other = rows.assign(**{name: rows[name] * factor + offset})
    with pytest.raises(BadInput, match=rf'"{name}" in new\.csv .* another unit.*factors\.{name}='):
        new(encoding, other)
    mended = new(encoding, other, factors={name: [1 / factor, -offset / factor]})
    np.testing.assert_allclose(mended.rows.values, new(encoding, rows).rows.values)
    assert len(new(encoding, other, accept=[name]).rows.values) == 30


@pytest.mark.parametrize("least", [1, 5])
def test_other_patients_are_not_taken_for_other_units(least):
    encoding, rows = trained_on(measured(0, 500), least), measured(1, 3000)
    for some in (
        rows[:50],
        rows.query("age > 85"),
        rows.query("rare == 1"),
        rows.query("glucose > 160"),
    ):
        assert len(new(encoding, some).rows.values) == len(some)
    assert not new(encoding, rows[:20]).doubts
    assert "temperature" in new(encoding, rows[:6].assign(temperature=43.0)).doubts[0]


def test_two_codes_that_the_model_never_saw_are_refused_until_they_are_named():
    encoding, rows = trained_on(patients()), patients(4, sex=[1, 2, 2, 1])
    with pytest.raises(BadInput, match=r"labels\.sex\.1="):
        new(encoding, rows)
    assert new(encoding, rows, labels={"sex": {"1": "M", "2": "F"}}).rows.values[:, 2].tolist() == [
        1,
        0,
        0,
        1,
    ]


@pytest.mark.slow
def test_a_far_value_is_named_by_the_command_and_warned_of_in_python():
    run = fedrig.run(data=measured(0, 300), target="outcome", rounds=1, edges=1)
    rows = measured(1, 10)
    rows.loc[4, "glucose"] = 5.5
    done = command("predict", run.folder, saved(rows))
    assert (
        done.stderr.count("\n") == 1 and '"glucose", 1 value(s) such as 5.5 in row 6' in done.stderr
    )
    with pytest.warns(fedrig.UnusualValues, match="glucose"):
        assert len(fedrig.predict(run, rows)) == 10
