"""From a long table of readings to windows, their labels and their split."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from memory import play
from tables import planned, read, readings, saved

import fedrig
from fedrig.datasets.requests import as_request, checked, from_request
from fedrig.datasets.series.alarms import alarms
from fedrig.datasets.tabular.encoding import Encoder, Encoding, TableSummary
from fedrig.node.engine.examples import examples_of

NAN = np.nan


def windows_of(table, column=0):
    rows = table.rows
    return [rows.values[end + 1 - rows.length : end + 1, column].tolist() for end in rows.ends]


def cut(times, values=None, **options):
    """One recording, whose label alternates."""
    frame = pd.DataFrame(
        {"t": times, "v": np.arange(len(times)) + 0.5 if values is None else values}
    )
    frame["outcome"] = np.resize(["a", "b"], len(frame))
    return read(frame, **{"time": "t", "stride": "1"} | options)


def test_windows_are_in_time_and_cross_no_recording_or_gap_whatever_the_files_order():
    frame = pd.DataFrame(
        {
            "who": ["A"] * 7 + ["B"] * 4,
            "t": [0, 1, 2, 3, 10, 11, 12, 13, 14, 15, 16],
            "v": np.arange(11) + 0.5,
            "outcome": list("aababbaabab"),
        }
    )
    options = {"group": "who", "time": "t", "window": "3", "stride": "1"}
    table = read(frame.sample(frac=1, random_state=0), **options)
    assert windows_of(table) == [[n + 0.5, n + 1.5, n + 2.5] for n in (0, 1, 4, 7, 8)]
    assert "".join(table.schema.classes[label] for label in table.rows.labels) == "baaab"
    assert table.about["time"].tolist() == [2, 3, 12, 15, 16]
    assert table.sha256 == read(frame, **options).sha256
    assert len(read(frame, **options, gap="7").rows) == 7


def test_a_step_averages_each_interval_and_carries_values_forward_only():
    table = cut([0, 0.4, 0.9, 3.2, 4.5], [NAN, 2.5, 4.5, 8.5, 1.5], step="1", window="2")
    np.testing.assert_equal(table.rows.values[:, 0], [NAN, 3.5, 3.5, 3.5, 8.5, 1.5])
    assert table.rows.missing[:, 0].tolist() == [True, False, True, True, False, False]


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("seconds", lambda s: s),
        ("time (ms)", lambda s: 1000 * s),
        ("stamp", lambda s: (1.7e12 + 1000 * s).round().astype(int)),
        ("when", lambda s: pd.Timestamp("2024-03-31 23:59:59") + pd.to_timedelta(s, "s")),
        ("clock", lambda s: [f"10:00:{each:05.2f}" for each in s]),
    ],
)
def test_a_duration_is_the_same_however_times_are_written(name, written):
    seconds = np.arange(200) / 50
    frame = pd.DataFrame({name: written(seconds), "v": np.sin(seconds), "outcome": seconds // 2})
    table = read(frame, time=name, window="0.5s", stride="200ms")
    assert table.rows.ends.tolist() == list(range(24, 200, 10))
    assert [column.name for column in table.schema.columns] == ["v"]


@pytest.mark.parametrize(
    "forms",
    [
        {"at": "%H:%M"},
        {"at": "%Y%m%d%H%M%S"},
        {"at": "%d%b%Y:%H:%M:%S"},
        {"day": "%d/%m/%Y", "at": "%H:%M"},
    ],
)
def test_a_recording_goes_on_past_midnight(forms):
    times, values = pd.date_range("2024-03-30 22:00", periods=60, freq="h"), np.arange(60) + 0.5
    frame = pd.DataFrame({name: times.strftime(form) for name, form in forms.items()})
    frame = frame.assign(v=values, outcome=np.arange(60) // 7 % 2)
    options = {"time": ",".join(forms), "window": "6h", "stride": "1"}
    assert windows_of(read(frame, **options)) == [list(values[n : n + 6]) for n in range(55)]
    if forms == {"at": "%H:%M"}:
        with pytest.raises(fedrig.BadInput, match="their day is not known"):
            read(frame.sample(frac=1, random_state=0), **options)


def test_a_label_that_holds_for_a_whole_recording_is_not_tested_on_that_recording():
    frame = readings().assign(take=lambda f: f.minute // 10, outcome=lambda f: f.minute // 10 % 2)
    common = {"site": "patient", "time": "minute", "window": 3, "stride": 1}
    plan = planned(frame, series="take", **common)
    assert not {r // 10 for r in readings_of(plan, "train")} & {
        r // 10 for r in readings_of(plan, "test")
    }
    alone = frame[:20].drop(columns="patient")  # one recording of each class leaves no other way
    assert any(
        "one label throughout" in n
        for n in planned(alone, series="take", time="minute", window=2, stride=1, edges=1).notes
    )
    with pytest.raises(fedrig.BadInput, match="knows them again"):
        planned(frame.assign(outcome=frame.index // 100 % 2), **common)


def test_one_measurement_in_each_row_is_the_same_as_a_column_for_each():
    wide = readings(people=5, length=12)
    long = wide.melt(["patient", "minute", "outcome"], var_name="item").sample(
        frac=1, random_state=1
    )
    options = {"time": "minute", "window": "4"}
    with pytest.raises(fedrig.BadInput, match='pivot="item,value"'):
        read(long, step="2", **options)
    assert read(long, pivot=["item", "value"], **options).rows.values.tolist() == (
        read(wide, **options).rows.values.tolist()
    )


def test_scaling_is_by_channel_of_what_was_measured_and_gaps_are_inputs():
    frame = pd.DataFrame(
        {"lab": [NAN, 1, NAN, 3], "hr": [0.5, 0.5, 2.5, 2.5], "outcome": list("abab")}
    )
    table = read(frame, window="2", stride="1")
    encoding = Encoding.merged(table.schema, [TableSummary.of(table.schema, table.rows)])
    encoder = Encoder(encoding, table.schema.columns)
    expected = np.array([[0, 1, -1], [-1, 0, -1], [-1, 1, 1], [1, 0, 1]])  # lab, its flag, hr
    windows = [expected[at : at + 2].ravel().tolist() for at in range(3)]
    assert encoding.input_shape == (2, 3)
    assert examples_of(encoder, table.rows).inputs(0, 3).tolist() == windows
    # The last window's first lab value is carried from before it, also through a request.
    sent = checked(as_request(table.rows.take(np.array([2]))), encoding)
    assert examples_of(encoder, from_request(sent, encoding)).inputs(0, 1).tolist() == windows[2:]


def test_a_horizon_looks_ahead_and_leaves_out_windows_in_which_the_event_has_begun():
    states = [0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 0, 0, 0]
    frame = pd.DataFrame(
        {"who": ["A"] * 11 + ["B"] * 4, "hour": [*range(11), *range(4)], "outcome": states}
    ).assign(v=np.arange(15) + 0.5)
    for marked in (frame, frame.assign(outcome=frame.outcome.where(frame.outcome > 0))):
        table = read(marked, group="who", time="hour", window="2", horizon="2h")
        assert table.about["time"].tolist() == [1, 2, 3, 4, 8, 9, 2, 3]
        assert table.rows.labels.tolist() == [0, 0, 1, 1, 1, 1, 0, 0]
        assert any("1 of the 3 events have no window" in note for note in table.notes)
    raised = np.array([1, 1, 0, 1, 0, 0, 0, 1], bool)
    columns, summary = alarms(table.timeline, raised, table.schema.form.windows)
    assert (columns["events"], columns["caught"], columns["false_alarms"]) == (
        [2, 0],
        [1, 0],
        [1, 1],
    )
    unbroken = alarms(table.timeline, np.arange(8) < 4, table.schema.form.windows)[0]
    assert (unbroken["false_alarms"], unbroken["warning_time_seconds"][0]) == ([0, 0], 7200)
    assert columns["warning_time_seconds"][0] == 3600 and summary.warning_times == [3600] * 3
    assert (summary.patients_without_event, summary.of_them_alarmed, summary.watched) == (
        1,
        1,
        8 * 3600,
    )


def readings_of(plan, use):
    ends = np.concatenate(
        [plan.table.rows.ends[plan.rows[edge].get(use, [])] for edge in plan.edges]
    )
    return set((ends[:, None] - np.arange(plan.table.rows.length)).ravel())


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"site": "patient"},
        {"site": "patient", "folds": 3, "fold": 1},
        {"site": "patient", "partition": "iid"},
    ],
)
def test_no_reading_is_on_two_sides(settings):
    plan = planned(readings(), time="minute", window=8, stride=1, validation=0.2, **settings)
    train, test, validation = (readings_of(plan, use) for use in ("train", "test", "validation"))
    assert train and test and validation
    assert not (train & test or train & validation or test & validation)
    people = [{reading // 100 for reading in side} for side in (train, test)]
    if "site" not in settings:
        assert not people[0] & people[1]
    elif "folds" not in settings:
        assert len(people[1]) == 10 and min(r % 100 for r in test) > max(r % 100 for r in train)


def test_held_out_people_get_no_edge_and_no_window_crosses_a_given_split():
    common = {"time": "minute", "window": 8, "stride": 1}
    plan = planned(readings(), site="patient", test_sites="P0,P3", **common)
    assert len(plan.edges) == 8 and {r // 100 for r in readings_of(plan, "test")} == {0, 3}
    frame = readings().assign(part=lambda f: np.where(f.minute < 70, "train", "test"))
    plan = planned(frame, split="part", **common)
    assert not readings_of(plan, "train") & readings_of(plan, "test")
    assert any('have the same "patient"' in note for note in plan.notes)


def test_no_window_runs_from_one_file_into_another():
    for name, rows in readings(people=3, length=30).groupby("patient"):
        saved(rows.drop(columns="patient"), f"days/{name}.csv")
    assert len(read("days", window="10", stride="1", drop=["minute"]).rows) == 3 * 21
    table = read("days/P0.csv", test_data="days/P1.csv", time="minute", window="10", stride="1")
    assert table.uses.tolist() == [0] * 21 + [1] * 21


def test_labels_that_are_noise_score_at_chance_though_each_patient_can_be_recognised():
    random = np.random.default_rng(0)
    frame = readings(people=150, length=30)
    person = frame.index // 30
    frame["outcome"] = random.choice(["no", "yes"], 150)[person]
    frame = frame.join(pd.DataFrame(random.normal(size=(150, 120))[person]).add_prefix("trait"))
    played = play(
        data=saved(frame),
        target="outcome",
        window=4,
        time="minute",
        model="logistic",
        learning_rate=0.5,
    )
    assert played.result["test_details"]["beats_constant"] is False
    low, high = played.result["test_details"]["intervals"]["accuracy"]
    assert low < 0.5 < high


def test_memory_goes_by_the_readings_and_not_by_the_overlap():
    file, peaks = saved(readings(people=8, length=5000), "t.parquet"), []
    for window in (2, 1000):  # cut out, the long ones would take 500 MB
        tracemalloc.start()
        plan = planned(data=file, target="outcome", time="minute", window=window, stride=1)
        held = [plan.rows_of(edge) for edge in plan.edges]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert sum(len(rows.values) for uses in held for rows in uses.values()) == 40_000
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({}, {"window": 101}, "101 readings, and the longest stretch of t.csv with no gap has 100"),
        ({}, {"window": "2 parsecs"}, "Give a number, or a duration"),
        ({}, {"window": 2.5}, "2.5 readings"),
        ({}, {"window": None}, "--window 100"),
        ({}, {"time": None, "window": "2s", "drop": "minute"}, "with --time"),
        ({}, {"time": None}, 'Add --time "minute"'),
        ({}, {"horizon": "1s"}, "horizon is shorter"),
        ({}, {"step": "1ms"}, "Give a longer one"),
        ({}, {"augment": "gan"}, "these are windows"),
        (
            {"minute": lambda f: f.minute.astype(object).mask(f.index == 5, "noon")},
            {},
            '"noon" in row 7',
        ),
        ({"minute": lambda f: f.minute % 50}, {}, "tell them apart with --series"),
        ({"minute": lambda f: f.minute**2}, {"window": "1h"}, "irregular.*--set step="),
        ({"tick": lambda f: f.minute}, {"time": "tick", "window": "2s"}, "time_unit"),
    ],
)
def test_what_cannot_be_cut_is_refused(change, settings, message):
    with pytest.raises(fedrig.BadInput, match=message):
        planned(readings().assign(**change), **{"time": "minute", "window": 5} | settings)


def test_the_built_in_series():
    watch = fedrig.data("smartwatch")
    assert (len(watch["sites"]), len(watch["classes"]), watch["features"]) == (10, 7, 6)
    assert watch["examples"] == "windows of 100 readings, 0.02 s apart"
    dialysis = fedrig.data("hemodialysis", horizon="30min")
    assert dialysis["simulated"] and dialysis["examples"] == "windows of 4 readings, 15 min apart"
