import json
from itertools import count
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import toy
from memory import messages_in, play, play_with_strikes
from shell import write
from tables import patients

from fedrig import BadInput, Update
from fedrig.datasets.tabular.profile import SiteProfile
from fedrig.errors import PeerError
from fedrig.launch.run import loading
from fedrig.node.privacy import levels, respondent
from fedrig.node.privacy.account import PrivacyAccount
from fedrig.node.privacy.policy import _EVENTS, TO_COORDINATOR
from fedrig.node.runtime.context import NodeOptions
from fedrig.node.training.local_data import LocalData
from fedrig.protocols.events.node import NodeEvent
from fedrig.protocols.messages import control
from fedrig.protocols.messages.privacy import Survey, Surveyed
from fedrig.protocols.privacy.accountant import NoisySteps, Spending
from fedrig.protocols.privacy.noise import KeyStream

TELLS_ALL = """
    import fedrig

    def train(edge, model):
        fit = edge.fit(model.weights)
        edge.log("seen", {"rows": edge.rows, "classes": edge.class_counts, "loss": str(fit.loss)})
        edge.report(rows=edge.rows)
        edge.memory["rows"] = edge.rows + edge.class_counts
        return fit.weights, {}

    TELLS = fedrig.Strategy(train=train)
"""


@pytest.fixture
def same_secrets():
    """For a test of what noisy surveys find, which should not depend on luck."""
    keys = (number.to_bytes(32) for number in count())
    with mock.patch.object(KeyStream, "secret", classmethod(lambda cls: cls(next(keys)))):
        yield


def sites(seed=0, rows=400, edges=3, **more):
    """Tables whose test rows are the same whatever the seed."""
    tables = {}
    for at in range(edges):
        train, test = patients(rows, 10 * seed + at, **more), patients(60, 99 - at, **more)
        train.loc[0, ["sex", "age"]] = f"Zq{seed}xv", 987 + seed
        frame = pd.concat([test.assign(use="test"), train.assign(use="train")])
        frame.to_csv(tables.setdefault(f"edge-{at}", f"site-{at}.csv"), index=False)
    return {"own_tables": tables, "edges": edges, "target": "outcome", "split": "use", "rounds": 2}


def sent_by_edges(played, to):
    """Each message, without what it says of the process or of time."""
    measured = {"memory_bytes": True, "wall_seconds": True, "process": True}
    measured["report"] = {"memory_bytes"}
    return [
        repr(message.model_dump(exclude=measured))
        for (sender, receiver), stream in sorted(played.world.written.items())
        if sender.startswith("edge") and (receiver == "coordinator") == (to == "coordinator")
        for message in messages_in(stream)
        if not isinstance(message, control.Heartbeat)
    ]


def with_blind_mechanisms(seed, **settings):
    """A run in which all that is paid for ignores the rows, and noise is the same each time."""

    def counted(self, order):
        names = {
            c: {"no": 200, "yes": 200} if c == "outcome" else {"F": 400} for c in order.columns
        }
        names = names if order.finds_names else {}
        return Surveyed(counts=np.full(order.size, 400.0), names=json.dumps(names))

    with (
        mock.patch.object(respondent.Respondent, "_counted", counted),
        mock.patch.object(toy.ToyPrivateTrainer, "gradient", lambda self, weights: 0),
        mock.patch.object(levels.EdgeLevel, "as_sent", lambda self, weights, start, _: start),
        mock.patch.object(KeyStream, "secret", classmethod(lambda cls: cls(bytes(32)))),
    ):
        strategy = write("tells.py", TELLS_ALL) + ":TELLS"
        given = sites(seed, rows=400 + 37 * seed) | settings
        return play(strategy=strategy, finetune_epochs=1, **given)


def stored(played):
    """What the coordinator's folder holds, but for times and paths."""
    folder, result = played.run.folder, played.result
    files = ("privacy.json", "profiles.json", "encoding.json", "privacy-steps.jsonl")
    kept = {k: v for k, v in result.items() if k not in ("folder", "seconds", "inputs_sha256")}
    logged = [event["event"] for event in played.run.events]
    return [(folder / name).read_text() for name in files if (folder / name).exists()], kept, logged


@pytest.mark.parametrize("unit", ["patient", "edge"])
def test_but_for_what_is_paid_for_nothing_that_leaves_a_site_depends_on_its_training_rows(unit):
    one, other = (with_blind_mechanisms(seed, privacy=unit, epsilon=5) for seed in (0, 1))
    assert not one.error and len(sent_by_edges(one, "coordinator")) > 30
    for to in ("coordinator", "peers"):
        said, said_too = (
            [text for text in sent_by_edges(each, to) if "sealed" not in text]
            for each in (one, other)
        )
        assert said == said_too
    assert stored(one) == stored(other)


def test_without_privacy_that_check_fails():
    one, other = (with_blind_mechanisms(seed) for seed in (0, 1))
    assert sent_by_edges(one, "coordinator") != sent_by_edges(other, "coordinator")
    assert stored(one) != stored(other)


@pytest.mark.parametrize(
    "mode",
    [
        {"epsilon": 8},
        {"epsilon": 8, "secure_aggregation": True},
        {"privacy": "edge", "epsilon": 8, "classes": "no,yes"},
        {"secure_aggregation": True},
    ],
    ids=str,
)
def test_a_site_sends_no_rare_name_and_under_masks_nothing_of_its_own_model(mode):
    trained, fit = [], toy.ToyTrainer.fit

    def noted(*arguments):
        trained.append((found := fit(*arguments)).weights.tobytes()[:12])
        return found

    with mock.patch.object(toy.ToyTrainer, "fit", noted):
        played = play(strategy="ditto", **sites(), **mode)
    streams = {ends: bytes(each) for ends, each in played.world.written.items()}
    files = [path.read_bytes() for path in played.run.folder.iterdir()]
    assert not played.error
    assert not any(b"zq0xv" in each.lower() for each in [*streams.values(), *files])
    to_coordinator = [each for ends, each in streams.items() if "coordinator" in ends]
    seen = [*files, *(streams.values() if mode.get("secure_aggregation") else to_coordinator)]
    assert not any(weights in each for weights in trained for each in seen)
    assert bool(trained) == ("privacy" in mode or "epsilon" not in mode)


def test_the_policy_has_a_rule_for_every_field_and_event():
    for kind, rules in TO_COORDINATOR.items():
        assert rules.keys() == kind.model_fields.keys()
    kinds = NodeEvent.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
    assert {kind for kind in kinds if not kind.__name__.startswith("_")} == _EVENTS.keys()


@pytest.mark.parametrize("unit", ["patient", "edge"])
def test_sites_noise_differs_under_one_seed_and_a_simulations_does_not(unit):
    settings = {"privacy": unit, "epsilon": 8, "rounds": 2}
    declared = {"classes": "no,yes", "columns": {"age": {"range": [20, 90]}}}
    one, other = (play(**sites() | settings | declared) for _ in range(2))
    assert not np.allclose(one.weights, other.weights, atol=1e-4)
    assert not one.result["reproducible"] and not one.result["privacy"]["is_simulated"]
    one, other, secret = (
        play(**settings),
        play(packed=True, **settings),
        play(secret_noise=True, **settings),
    )
    assert one.weights.tolist() == other.weights.tolist() != secret.weights.tolist()
    assert one.result["reproducible"] and one.result["privacy"]["is_simulated"]


def check_that_no_noise_is_used_twice():
    seen, fit = [], toy.ToyPrivateTrainer.fit_privately

    def noted(self, weights, steps, options):
        seen.append(steps.stream.normal(2).tobytes())
        return fit(self, weights, steps, options)

    with mock.patch.object(toy.ToyPrivateTrainer, "fit_privately", noted):
        play(epsilon=3, rounds=2, strategy="ditto", topology="fog", fog_rounds=2, packed=True)
    assert len(set(seen)) == len(seen) == 4 * 2 * 2 * 2


def test_each_edge_round_and_call_has_its_own_noise_and_a_shared_seed_is_caught():
    check_that_no_noise_is_used_twice()
    shared = classmethod(lambda cls, settings, *purpose: cls(bytes(32)))
    with mock.patch.object(KeyStream, "of", shared), pytest.raises(AssertionError):
        check_that_no_noise_is_used_twice()


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "ditto", "topology": "fog", "fog_rounds": 2, "finetune_epochs": 2},
        {"edges": 8, "fraction": 0.4, "local_steps": 7, "compress": "topk"},
        {"topology": "mesh", "strategy": "fedsgd"},
        {"topology": "local", "fraction": 0.5},
    ],
)
def test_the_steps_that_are_reported_are_those_taken_and_they_use_the_budget_up(settings):
    taken, pay = {}, levels.PatientLevel.pay

    def noted(level, steps):
        taken[level._name] = taken.get(level._name, 0) + steps
        pay(level, steps)

    with mock.patch.object(levels.PatientLevel, "pay", noted):
        played = play(epsilon=2, rounds=8, **settings)
    privacy = played.result["privacy"]
    assert {
        name: each["steps"] for name, each in privacy["edges"].items() if each["steps"]
    } == taken
    assert all(1.99 < privacy["edges"][name]["epsilon"] <= 2 for name in taken)
    by_round = played.run.rounds.epsilon
    assert by_round.is_monotonic_increasing and len(by_round) == 8
    assert by_round.iloc[-1] == pytest.approx(privacy["epsilon"])


def test_a_run_stops_before_it_would_overspend():
    played = play(epsilon=3, noise_multiplier=2.5)
    privacy, rounds = played.result["privacy"], played.result["rounds"]
    assert played.result["status"] == "finished" and 1 < rounds < 20 and privacy["is_spent"]
    assert any(each["sat_out_from"] for each in privacy["edges"].values())  # the smallest does
    assert privacy["epsilon"] <= 3 and played.result["test"]["accuracy"] > 0.7
    with pytest.raises(BadInput, match="not even one round"):
        play(epsilon=0.5, noise_multiplier=0.5)


def test_an_update_that_came_too_late_or_died_with_its_edge_is_paid_for():
    strikes = {("edge-0", "training", 2): ("slow", 15), ("edge-1", "training", 2): ("restart", 1)}
    played, struck = play_with_strikes(strikes, epsilon=3, rounds=4, deadline=10, local_steps=5)
    lines = (played.run.folder / "privacy-steps.jsonl").read_text().split("\n")
    assert len(struck) == 2 and played.run.rounds.participants[1] == 2
    assert json.loads(lines[2]) == {"round": 2, "steps": {f"edge-{at}": 5 for at in range(4)}}
    assert played.result["privacy"]["edges"]["edge-1"]["steps"] == 20


def test_an_edge_refuses_books_that_overspend_or_forget():
    settings, account = loading.load(None, {"epsilon": 1}), PrivacyAccount()
    spent = Spending(training=NoisySteps(sampling_rate=0.1, noise_multiplier=5, count=50))
    account.change_to(spent, settings)
    quieter = NoisySteps(sampling_rate=0.1, noise_multiplier=50, count=50)
    for books in (spent.with_steps(-1), spent.with_steps(500), Spending(training=quieter)):
        with pytest.raises(PeerError):
            account.change_to(books, settings)


def test_a_strategy_that_takes_more_steps_than_it_declared_is_stopped():
    twice = """
        import fedrig

        S = fedrig.Strategy(train=lambda e, m: (e.fit(e.fit(m.weights).weights).weights, {}))
    """
    with pytest.raises(BadInput, match=r"Needs\(fits=2\)"):
        play(epsilon=3, strategy=write("s.py", twice) + ":S")


def test_edge_level_privacy_clips_samples_by_tosses_and_adds_the_stated_noise():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 30))).add_prefix("x")
    wide.assign(y=wide.x0 > 0).to_csv("wide.csv", index=False)
    given = {"data": "wide.csv", "target": "y", "edges": 10, "fraction": 0.3, "rounds": 80}
    played = play(privacy="edge", noise_multiplier=2, clip=0.01, scaling="none", **given)
    sent = {ends: messages_in(stream) for ends, stream in played.world.written.items()}
    reports = [m for m in sent["cloud", "coordinator"] if isinstance(m, control.RoundReport)]
    models = [np.zeros(31), *(report.weights for report in reports)]
    updates = {
        edge: iter([m for m in sent[edge, "cloud"] if isinstance(m, Update)])
        for edge in played.result["edges"]
    }
    noises = []
    for before, after, report in zip(models, models[1:], reports, strict=False):
        changes = [next(updates[edge]).weights - before for edge in report.participants]
        assert np.linalg.norm(changes, axis=-1) == pytest.approx(0.01 * bool(changes), rel=1e-3)
        noises.append((after - before) * 3 - sum(changes))
    sizes = played.run.rounds.participants
    assert np.std(noises) == pytest.approx(2 * 0.01, rel=0.05) and sizes.min() == 0
    assert (sizes.mean(), sizes.var()) == pytest.approx((3, 10 * 0.3 * 0.7), rel=0.3)
    told = {m.chosen for m in sent["coordinator", "edge-0"] if isinstance(m, control.StartRound)}
    assert len(told) <= 2
    expected = Spending(training=NoisySteps(sampling_rate=0.3, noise_multiplier=2, count=80))
    assert 1 < played.result["privacy"]["epsilon"] / expected.epsilon(1e-5) < 1.02


@pytest.mark.usefixtures("same_secrets")
def test_what_is_declared_costs_nothing_and_what_is_not_is_found():
    ranges = {"age": {"range": [20, 90]}, "bmi": {"range": [10, 50]}, "sex": ["F", "M"]}
    found, declared = play(**sites(), epsilon=8), play(**sites(), epsilon=8, columns=ranges)
    for played, deviation in ((found, 20), (declared, 17.5)):
        age, _, sex = played.run.encoding.columns
        assert (age.mean, age.scale) == pytest.approx((55, deviation), rel=0.35)
        assert sex.categories == ["f", "m"] and played.run.encoding.classes == ["no", "yes"]
    spent, saved = (p.result["privacy"]["edges"]["edge-0"] for p in (found, declared))
    assert saved["summary_noise_multiplier"] > 1.5 * spent["summary_noise_multiplier"]


@pytest.mark.usefixtures("same_secrets")
def test_a_rare_outcome_needs_no_naming_but_other_classes_do():
    def outcome(common, rare):
        return {"outcome": lambda r, f: np.where(np.arange(len(f)) % 50, common, rare)}

    assert play(**sites(**outcome("0", "1")), epsilon=1).run.encoding.classes == ["0", "1"]
    assert play(**sites(rows=60, edges=12), epsilon=1).run.encoding.classes == ["no", "yes"]
    with pytest.raises(BadInput, match="--set classes="):
        play(**sites(**outcome("well", "septic")), epsilon=1)


def test_one_odd_answer_does_not_change_how_a_sites_other_patients_are_counted():
    def counts(*odd):
        answers = [*odd, *["yes", "Y", "no"] * 40][::-1]
        patients(len(answers), smoker=answers).to_csv("site.csv", index=False)
        data = LocalData("edge-0", NodeOptions(data={"data": "site.csv", "drop": ["age", "bmi"]}))
        settings = loading.load(None, {"epsilon": 1, "target": "outcome", "test_fraction": 1e-9})
        data.describe(settings)
        asked = respondent.Respondent("edge-0", settings, *data.training_rows(), PrivacyAccount())
        order = Survey(of="names", noise_multiplier=1, columns=["smoker"])
        return json.loads(asked._counted(order).names)["smoker"]

    assert counts("u") == counts() | {"u": 1}


def test_a_sites_table_is_known_again_by_its_test_rows():
    def layout(seed):
        patients(100, seed).to_csv("site.csv", index=False)
        data = LocalData("edge-0", NodeOptions(data={"data": "site.csv"}))
        described = data.describe(loading.load(None, {"epsilon": 1, "target": "outcome"}))
        return SiteProfile.model_validate_json(described.profile).layout()

    assert layout(0).is_of_same_rows(layout(0)) and not layout(0).is_of_same_rows(layout(1))


@pytest.mark.usefixtures("same_secrets")
def test_the_site_whose_codes_or_unit_differ_is_the_one_that_is_told():
    given = sites(rows=1500)
    odd = pd.read_csv("site-2.csv")
    odd.assign(bmi=odd.bmi / 18).to_csv("site-2.csv", index=False)
    with mock.patch("fedrig.node.training.session.Note") as note:
        play(**given, epsilon=8)
    [(text,), _] = note.call_args
    assert note.call_count == 1 and "far from the run's in: bmi" in text
    for codes in ({"sex": {"M": "H"}}, {"outcome": {"no": "1", "yes": "2"}}):
        odd.replace(codes).to_csv("site-2.csv", index=False)
        with pytest.raises(BadInput, match=r"has spent an ε of \d"):
            play(**given, epsilon=8)


def test_a_site_can_demand_privacy():
    demands = loading.load(None, {"epsilon": 2, "secure_aggregation": True})

    def lacking(**settings):
        return loading.load(None, {"secure_aggregation": True} | settings).falls_short_of(demands)

    assert lacking(epsilon=2) is None and "at most 2" in lacking(noise_multiplier=9)
    assert "has edge" in lacking(epsilon=1, privacy="edge") and "δ" in lacking(
        epsilon=1, delta=0.01
    )
    assert "--secure-aggregation" in lacking(epsilon=1, secure_aggregation=False)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"privacy": "patient", "epsilon": None}, "Add --epsilon"),
        ({"batch_norm": True}, "Leave batch_norm out"),
        ({"topology": "cloud"}, "rows must stay"),
        ({"data": "digits", "secret_noise": True}, "If the classes are no secret"),
        ({"strategy": "pso-server"}, "without noise"),
        ({"augment": "oversample"}, "--augment gan"),
        ({"data": "smartwatch"}, "Each edge here is one person"),
        ({"privacy": "edge", "topology": "fog"}, "--topology star"),
        ({"privacy": "edge", "strategy": "scaffold"}, "more than the clipped"),
        ({"privacy": "edge", "strategy": "median"}, "single updates"),
        ({"privacy": "edge", "compress": "topk"}, "Leave --compress out"),
    ],
)
def test_what_would_break_the_guarantee_is_refused_with_a_remedy(settings, words):
    with pytest.raises(BadInput, match=words):
        play(**{"epsilon": 3} | settings)
