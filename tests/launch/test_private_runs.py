import json
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from shell import NOISY_MODEL, gated_star, is_gone, rows_of, started, wait_for, write
from shell import fedrig as command
from tables import patients

import fedrig
from fedrig.launch.audit.verdict import verdict


@pytest.mark.slow
def test_a_round_that_a_crash_lost_stays_paid_for_and_more_rounds_cannot_overspend():
    topology = gated_star(["if node.round == 3: await hold()"])
    options = ["--topology", topology, "--rounds", 4, "--local-steps", 5, "--epsilon", 2]
    Path("hold").touch()
    with started("run", *options, "--secure-aggregation", "--out", "out") as launcher:
        books = Path("out/privacy-steps.jsonl")
        wait_for(lambda: books.exists() and books.read_text().count("}}") == 3)
        family = psutil.Process(launcher.pid).children(recursive=True)
        launcher.send_signal(signal.SIGKILL)
    wait_for(lambda: all(map(is_gone, family)), 5)
    Path("hold").unlink()
    result = fedrig.resume("out").result
    assert (result["status"], result["rounds"], result["reproducible"]) == ("finished", 3, False)
    assert {each["steps"] for each in result["privacy"]["edges"].values()} == {20}
    assert 1.99 < result["privacy"]["epsilon"] <= 2
    with pytest.raises(fedrig.BadInput, match="more than its ε of 2"):
        fedrig.resume("out", rounds=9)
    assert len(rows_of("out/rounds.csv")) == 3
    assert "another would have spent" in fedrig.report("out").read_text()


@pytest.mark.slow
def test_more_rounds_go_on_from_a_sealed_checkpoint_and_a_private_gans_stored_rows():
    settings = {"strategy": "scaffold", "noise_multiplier": 2, "secure_aggregation": True}
    settings |= {"augment": "gan", "synthetic": {"steps": 20}, "edges": 3, "processes": 1}
    whole, part = (fedrig.run(rounds=rounds, **settings) for rounds in (4, 2))
    longer = fedrig.resume(part.folder, rounds=4).result
    assert longer["weights_sha256"] == whole.result["weights_sha256"]
    assert longer["privacy"] == whole.result["privacy"]
    assert longer["privacy"]["edges"]["edge-0"]["gan"]["steps"] == 20


@pytest.mark.slow
def test_a_real_edge_that_is_killed_while_masking_costs_no_other_update():
    masked = fedrig.run(
        rounds=3, secure_aggregation=True, faults="kill edge-1 in masking of round 2"
    )
    plain = fedrig.run(rounds=3, faults="kill edge-1 in round 2")
    assert masked.rounds.participants.tolist() == [4, 3, 3]
    assert fedrig.latency(masked, requests=1000, rate=1000)["edge"]["p50_ms"] > 0
    for ours, theirs in zip(masked.model.get_weights(), plain.model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.slow
def test_a_model_with_batch_norm_is_refused_with_its_remedy():
    with pytest.raises(fedrig.BadInput, match=r"moving_mean.*LayerNormalization"):
        fedrig.run(epsilon=3, model=write("noisy.py", NOISY_MODEL) + ":build")


@pytest.mark.slow
def test_an_audit_sees_a_leak_and_sees_it_close():
    settings = {"hidden": [256, 256], "optimizer": "adam", "epochs": 20, "edges": 1}
    leaky = json.loads(command("audit", fedrig.run(**settings).folder, "--json").stdout)
    private = fedrig.audit(fedrig.run(epsilon=1, **settings))
    assert leaky["leaks"] and (leaky["members"], leaky["others"]) == (736, 184)
    assert not private["leaks"] and private["auc"] < private["most_auc"] < 0.74


@pytest.mark.slow
def test_a_study_draws_accuracy_against_epsilon():
    study = fedrig.compare(vary={"epsilon": [1, 8, "none"]}, seeds=1, rounds=2, edges=1)
    spent = [each["epsilon"] for each in study.result["variants"].values()]
    assert spent == [pytest.approx(1, abs=0.01), pytest.approx(8, abs=0.01), None]
    assert "What privacy costs" in fedrig.report(study).read_text()


def test_private_rows_keep_what_is_common_and_nothing_of_one_patient():
    real = patients(3000, weight=lambda r, f: (3 * f.bmi + r.normal(0, 4, len(f))).round(1))
    real.loc[0, ["sex", "age"]] = "X", 987
    made = fedrig.synth(real, target="outcome", epsilon=8, rows=3000)
    assert list(made) == list(real) and set(made.sex.dropna()) == {"F", "M"}
    assert made.age.max() < 130 and made.attrs["epsilon"] <= 8
    means = [frame.groupby("outcome").age.mean().to_numpy(float) for frame in (made, real)]
    assert means[0] == pytest.approx(means[1], abs=4)
    assert made.bmi.astype(float).corr(made.weight.astype(float)) > 0.4
    assert not {"column_error", "near_share", "copied_share"} & made.attrs.keys()


def test_an_audit_finds_rows_that_are_near_copies_and_not_fresh_ones():
    def table(seed):
        return patients(300, seed, a=lambda r, f: r.normal(size=len(f)))

    members, others = table(0), table(1)
    copies = members.assign(bmi=members.bmi + 0.1)
    assert fedrig.audit(copies, members=members, others=others)["auc"] > 0.9
    assert not fedrig.audit(table(2), members=members, others=others)["leaks"]


def test_the_audits_figures_are_those_of_a_known_attack():
    random = np.random.default_rng(0)
    found = verdict("", random.laplace(1, 1, 20_000), random.laplace(0, 1, 20_000), 1.0, 1e-5, [])
    assert found["interval"][0] < 1 - 0.75 / np.e < found["interval"][1] < found["most_auc"] + 0.01
    assert found["found_at_10_percent"] == pytest.approx(0.1 * np.e, abs=0.015)
    assert 0.85 < found["epsilon_at_least"] <= 1
