"""Sites with their own tables: which differences stop a run, and how coarse their figures are."""

import asyncio

import numpy as np
import pytest
from memory import play
from sklearn.metrics import roc_auc_score
from tables import among, patients, read, saved

from fedrig.coordinator.analysis.metrics import Evaluation
from fedrig.coordinator.report.findings import findings
from fedrig.coordinator.setup.differences import between, from_declared
from fedrig.datasets.tabular.profile import SiteProfile
from fedrig.launch.run import loading
from fedrig.protocols.events.run import NodeLeft, RoundStarted, TablesCompared
from fedrig.protocols.messages.evaluation import ScoreCounts
from fedrig.protocols.privacy.own_data import coarse_counts, design_effect


def site(seed=0, rows=200, **more):
    columns = {
        "glucose": lambda r, f: r.lognormal(4.65, 0.25, len(f)).round(),
        "creatinine": lambda r, f: r.lognormal(4.4, 0.7, len(f)).round(),
        "smoker": lambda r, f: (r.random(len(f)) < 0.2).astype(int),
    }
    return patients(rows, seed, **columns).assign(**more)


def profile(frame, **options):
    table = read(frame, **options)
    return SiteProfile.of(table, np.arange(len(table.rows)))


def differing(ours, theirs=None, **settings):
    pair = profile(ours), profile(site(1) if theirs is None else theirs)
    there, back = (between(*pair[::step], loading.load(None, settings)) for step in (1, -1))
    assert len(there) == len(back)  # which site came first decides nothing
    return {each.column: each.remedy for each in there}


def in_unit(unit, factor=1):
    return lambda f: (f.glucose * factor).round(1).astype(str) + f" {unit}"


@pytest.mark.parametrize(
    ("change", "name", "remedy"),
    [
        ({"outcome": lambda f: 1 + (f.outcome == "yes")}, "outcome", "labels="),
        ({"outcome": lambda f: f.outcome.mask(f.age > 75, "severe")}, "outcome", "labels="),
        ({"sex": lambda f: f.sex.replace("M", "H")}, "sex", "labels.sex="),
        ({"sex": lambda f: (f.sex == "M").astype(int)}, "sex", "labels.sex="),
        ({"smoker": lambda f: f.smoker + 1}, "smoker", "labels.smoker="),
        ({"glucose": 0}, "glucose", "labels.glucose.0="),
        ({"glucose": lambda f: f.glucose / 18}, "glucose", "factors.glucose="),
        ({"creatinine": lambda f: f.creatinine / 88.4}, "creatinine", "factors.creatinine="),
        (
            {"glucose": lambda f: np.where(f.glucose > 100, "high", "low")},
            "glucose",
            "numbers=glucose",
        ),
        ({"extra": 1}, "extra", "--drop extra"),
    ],
)
def test_what_is_ambiguous_is_found_with_its_remedy(change, name, remedy):
    found = differing(site(**change))
    assert list(found) == [name] and remedy in found[name]


def test_named_units_and_names_are_compared():
    assert (
        "factors"
        in differing(site(glucose=in_unit("mg/L")), site(1, glucose=in_unit("mg/dL")))["glucose"]
    )
    assert not differing(site(glucose=in_unit("µg/L")), site(1, glucose=in_unit("ug/l")))
    ours, theirs = (
        site(n).rename(columns={"glucose": f"glucose ({u})"})
        for n, u in enumerate(["mmol/L", "mg/dL"])
    )
    [remedy] = differing(ours, theirs).values()
    assert "rename.glucose (mmol/L)=glucose (mg/dL)" in remedy and "factors." in remedy


@pytest.mark.parametrize(
    "change",
    [
        {
            "outcome": lambda f: f.outcome == "yes",
            "sex": lambda f: f.sex.map({"M": "male", "F": "Female"}),
        },
        {"smoker": lambda f: f.smoker.map({0: "N", 1: "Y"})},
        {"smoker": 0, "sex": "F", "glucose": np.nan},
        {"age": lambda f: f.age // 2 + 45, "glucose": lambda f: f.glucose * 1.5},
        {"outcome": ["no"] * 197 + ["yes"] * 3},
    ],
)
def test_synonyms_and_other_patients_are_no_difference(change):
    assert not differing(site(**change))


def test_codes_that_are_shifted_by_one_differ_though_one_end_is_rare():
    codes = [1] * 8 + [2, 3, 4, 4] * 48
    assert list(differing(site(pain=codes), site(1, pain=np.array(codes) - 1))) == ["pain"]


def test_a_mean_does_not_give_away_a_small_count():
    found = profile(site(smoker=[1] * 2 + [0] * 198)).columns["smoker"]
    assert (found.mean, found.squares, found.categories) == (0, 0, {"0": 198})


def test_small_samples_of_one_population_never_differ():
    settings, ward = loading.load(None, {}), among(*"abcdefgh")
    sites = [
        profile(site(seed, rows, ward=lambda f, s=seed: ward(np.random.default_rng(s), f)))
        for seed, rows in enumerate([30, 40, 60, 100, 500] * 4)
    ]
    assert [d for a in sites for b in sites for d in between(a, b, settings)] == []


def test_the_coordinator_may_accept_a_difference_or_declare_the_schema():
    assert not differing(site(glucose=lambda f: f.glucose / 18), accept="Glucose")
    declared = {"age": "number", "sex": ["female", "male"], "glucose": {"range": [40, 600]}}
    settings = loading.load(None, {"classes": "0,1", "columns": declared})
    assert not from_declared(profile(site()), settings)
    odd = site(glucose=5.5, sex="H", outcome=[1, 2] * 100).drop(columns="age")
    assert [each.column for each in from_declared(profile(odd), settings)] == ["outcome", *declared]


def trained(*frames, meddle=None, **settings):
    tables = {f"edge-{at}": saved(frame, f"{at}.csv") for at, frame in enumerate(frames)}
    return play(
        meddle, own_tables=tables, edges=len(frames), target="outcome", rounds=3, **settings
    )


def encoding_of(played):
    return {column.name: column for column in played.run.encoding.columns}


def test_sites_that_spell_differently_train_the_very_model_of_sites_that_do_not():
    grades = [lambda r, f: r.choice(["0", "1", "2"], len(f)), among("0", "1", "2", "3+")]
    ours, theirs = (patients(200, seed, grade=grade) for seed, grade in enumerate(grades))
    alike = trained(ours, theirs[:150])
    mixed = trained(ours, theirs[:150].replace({"yes": "Y", "M": "Male", "F": "female"}))
    assert mixed.result["weights_sha256"] == alike.result["weights_sha256"]
    assert mixed.run.encoding.classes == ["no", "yes"]
    assert encoding_of(mixed)["grade"].categories == ["0", "1", "2", "3+"]
    assert encoding_of(mixed)["sex"].categories == ["f", "m"]
    [shown] = [event for event in mixed.world.events if isinstance(event, TablesCompared)]
    assert ["sex", "F, M", "Male, female"] in shown.table


@pytest.mark.parametrize("odd", [0, 2])
@pytest.mark.parametrize("declared", [{}, {"classes": "no,yes"}])
def test_the_odd_site_is_turned_away_whenever_it_came_and_comes_back_mended(odd, declared):
    frames = [site(seed) for seed in range(3)]
    frames[odd] = frames[odd].replace({"no": 1, "yes": 2})

    async def mend(world):
        while not any(isinstance(event, NodeLeft) for event in world.events):
            await asyncio.sleep(1)
        saved(site(odd), f"{odd}.csv")
        world.start(f"edge-{odd}")

    async def meddle(world, name, work, round):
        if work == "describe":
            await asyncio.sleep(int(name[-1]))  # so that they join in order
            world.tasks.setdefault("mend", None)
            world.tasks["mend"] = world.tasks["mend"] or asyncio.create_task(mend(world))

    played = trained(*frames, meddle=meddle, **declared)
    events = [e for e in played.world.events if isinstance(e, NodeLeft | RoundStarted)]
    assert events[:2] == [NodeLeft(f"edge-{odd}", "its table differs in outcome"), RoundStarted(1)]
    assert list(played.result["data"]["classes"]) == ["no", "yes"]


def test_a_declared_schema_chooses_the_inputs_and_their_spelling():
    played = trained(
        site(0, extra=1), site(1), columns={"age": "number", "sex": ["male", "female"]}
    )
    assert not any(b"glucose" in sent for sent in played.world.written.values())
    assert {name: each.categories for name, each in encoding_of(played).items()} == {
        "age": [],
        "sex": ["female", "male"],
    }


def test_a_value_that_one_patient_has_many_times_is_not_named():
    frame = site(patient_id=np.arange(200) // 10, ward=["hush"] * 10 + ["east"] * 190)
    played = trained(frame)
    assert not any(
        b"hush" in sent for (sender, _), sent in played.world.written.items() if sender == "edge-0"
    )
    assert (
        played.result["test_details"]["independent_units"]
        == played.result["test_details"]["rows"] / 10
    )


def test_figures_say_what_the_sites_withheld_and_a_run_ends_with_none_at_all():
    found = findings(
        trained(site(0), site(1, 100, outcome=["no"] * 90 + ["yes"] * 10)).run.typed_result
    )
    assert "58 of 60 test rows" in found["Missing"]
    played = trained(site(0, 20), site(1, 20))
    assert played.error is None and played.result["test"]["accuracy"] is None
    assert "0 of" in findings(played.run.typed_result)["Missing"]


@pytest.mark.parametrize("classes", [2, 6])
def test_coarse_counts_have_none_under_five_and_stay_near_the_exact_figures(classes):
    random, errors = np.random.default_rng(classes), []
    for rows in random.integers(8, 60 * classes, 200):
        labels = random.choice(classes, rows, p=random.dirichlet([3] * classes)).astype(np.int32)
        odds = np.exp(random.normal(size=(rows, classes)) + 2 * np.eye(classes)[labels])
        scores = (odds / odds.sum(1, keepdims=True)).astype(np.float32)
        kept, said = np.bincount(labels)[labels] >= 5, scores.argmax(1)
        if (sent := coarse_counts(scores, labels, said)) is None:
            assert not kept.any()
            continue
        assert (
            sent.fits(classes)
            and sent.counts.min() >= 5
            and not set(sent.withheld_sums) & {1, 2, 3, 4}
        )
        exact = Evaluation.merged([ScoreCounts.of(scores[kept], labels[kept], said[kept])], classes)
        found = Evaluation.merged([sent.estimated(classes)], classes)
        assert (found.confusion.sum(1) == exact.confusion.sum(1)).all()
        assert np.abs(found.confusion - exact.confusion).max() <= 3
        assert ((found.confusion > 0) == (exact.confusion > 0)).all()
        if classes == 2 and kept.all() and min(np.bincount(labels, minlength=2)) >= 20:
            errors.append(found.metrics().auc - roc_auc_score(labels, scores[:, 1]))
    assert classes > 2 or (
        len(errors) > 30 and np.abs(errors).max() < 0.03 and abs(np.mean(errors)) < 0.004
    )


def test_the_design_effect_is_a_patient_s_rows_if_they_agree_and_one_if_they_do_not():
    units, labels = np.arange(400) // 4, np.zeros(400, np.int32)
    assert design_effect(units, labels, units % 3 > 0) == 4
    assert design_effect(units, labels, np.arange(400) % 4 > 0) == 1


def test_the_coordinator_cannot_make_an_input_of_a_site_s_names():
    played = trained(
        site(patient_name=[f"hush {n // 10}" for n in range(200)]), keep="patient_name"
    )
    assert "patient_name" not in encoding_of(played)
    assert not any(b"hush" in sent for sent in played.world.written.values())
