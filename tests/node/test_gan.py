import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from memory import play
from scipy.stats import ks_2samp
from shell import fedrig as command

import fedrig
from fedrig.datasets.synthetic.transform import TableTransform
from fedrig.datasets.tabular.table import Column, Rows
from fedrig.node.engine import gan
from fedrig.node.synthesis.synthesiser import Synthesiser


def table(rows=400):
    random = np.random.default_rng(0)
    ill, size = random.random(rows) < 0.25, random.normal(size=rows)
    return pd.DataFrame(
        {
            "id": random.permutation(rows) + 5000,
            "height": (170 + 10 * size).round().astype(int),
            "weight": np.where(
                random.random(rows) < 0.2, np.nan, np.exp(4 + size / 5 + ill / 3).round(1)
            ),
            "outcome": np.where(ill, "ill", "well"),
            "ward": np.where(size + random.normal(size=rows) / 2 > 0, "=SUM(A1)", "east, old"),
            "seen": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(300, size=rows), "D"),
        }
    )


def test_the_papers_losses():
    real, fake = (np.log(np.divide(p, np.subtract(1, p))) for p in ([0.9, 0.8], [0.2, 0.4]))
    assert float(gan.discriminator_loss(real, fake)) == pytest.approx(0.531237, abs=1e-6)
    assert float(gan.generator_loss(fake)) == pytest.approx(1.262864, abs=1e-6)


@pytest.mark.slow
def test_made_rows_keep_the_columns_types_ranges_and_dependence_and_compile_once(tmp_path):
    (real := table()).to_csv("t.csv", index=False)
    arguments = "synth t.csv --target outcome --classes ill=750,well=2250 --out made.csv"
    done = command(*arguments.split(), env=os.environ | {"FEDRIG_CACHE": str(tmp_path / "cache")})
    made = pd.read_csv("made.csv", parse_dates=["seen"])
    assert "3,000 synthetic rows" in done.stdout and len(list(Path("cache").glob("*/*"))) == 2
    assert all(
        f"\n{label} " in done.stdout
        for label in ("Columns", "Pairs", "People", "Accuracy", "Nearest")
    )
    assert list(made) == list(real) and made.height.dtype == int and made.id.is_unique
    assert made.outcome.value_counts().to_dict() == {"well": 2250, "ill": 750}
    assert set(made.ward) == {"'=SUM(A1)", "east, old"}
    for name in ("height", "weight", "seen"):
        ours, theirs = made[name].dropna(), real[name].dropna()
        assert theirs.min() <= ours.min() and ours.max() <= theirs.max()
        assert ks_2samp(ours.astype("int64"), theirs.astype("int64")).statistic < 0.05
    assert made.weight.isna().mean() == pytest.approx(real.weight.isna().mean(), abs=0.03)
    assert np.allclose(made.weight.dropna(), made.weight.dropna().round(1))
    assert (
        made.height.corr(made.weight) > 0.7
        and abs(made.height.corr(made.seen.astype("int64"))) < 0.2
    )
    assert made.groupby("ward").height.mean().diff().abs().iloc[-1] > 10
    assert command(*arguments.split()).returncode == 2  # it overwrites nothing


@pytest.mark.slow
def test_the_same_seed_makes_the_same_rows():
    few = {"target": "outcome", "balance": True, "synthetic": {"steps": 250}}
    one, two, other = (fedrig.synth(table(), 51, seed=seed, **few) for seed in (1, 1, 2))
    assert (
        one.equals(two) and not one.equals(other) and sorted(one.outcome.value_counts()) == [25, 26]
    )


@pytest.mark.slow
@pytest.mark.parametrize(("pooled", "makers"), [(False, ["edge-0", "edge-1"]), (True, ["cloud"])])
def test_a_gan_is_metered_as_its_own_phase_and_its_rows_alone_teach_the_model(pooled, makers):
    wish = {"steps": 500, "alone": True, "pooled": pooled, "rows": 1000}

    async def computing(world, name, work, round):
        world.use_cpu(3 if work == "augment" and name in makers else 0)

    played = play(computing, augment="gan", synthetic=wish, edges=2, rounds=5, partition="iid")
    assert [event["node"] for event in played.events("augmented") if "steps" in event] == makers
    meters = played.run.meters.query("phase == 'augmentation'").set_index("node")
    assert meters.cpu_seconds[makers].tolist() == pytest.approx([3] * len(makers), abs=1e-4)
    assert played.result["test"]["auc"] > 0.8
    assert played.run.meters.joules.sum() == pytest.approx(played.result["energy"]["joules"])
    assert sum(edge["train_rows"] for edge in played.result["edges"].values()) == 736


def test_oversampling_balances_each_edge():
    played = play(augment="oversample", topology="local", rounds=5)
    assert [event["rows"] for event in played.events("augmented")] == [242, 236, 98, 160]
    swiss_bias = (
        played.personal["edge-2"][-1],
        play(topology="local", rounds=5).personal["edge-2"][-1],
    )
    assert swiss_bias[0] < swiss_bias[1]  # 93% of its real rows have the disease


def synthesised(values, labels, count):
    columns = [Column(name=str(index), kind="number") for index in range(values.shape[1])]
    real = Rows(values, np.array(labels, np.int32))
    maker = Synthesiser(TableTransform(columns, real.values, real.labels), 2, real)
    return maker.make(np.array([0, count]), 250, np.random.default_rng(0)).values, maker.kept_copies


@pytest.mark.slow
def test_copies_are_redrawn_unless_nothing_else_is_possible():
    real = (
        np.random.default_rng(0).integers(4, size=(60, 5)).astype(float)
    )  # of 1,024 possible rows
    made, kept_copies = synthesised(real, [1] * 60, 5000)
    assert (
        len(made) == 5000 and not kept_copies and not set(map(tuple, made)) & set(map(tuple, real))
    )
    assert synthesised(real[:, :1], [1] * 60, 10)[1]


@pytest.mark.parametrize("rows", [1, 5])
def test_a_tiny_shard_of_one_class_with_constant_and_missing_columns_gives_valid_rows(rows):
    real = np.array([[7, np.nan, index, index % 2 or np.nan, index**2] for index in range(rows)])
    made, kept_copies = synthesised(real, [1] * rows, 20)
    assert made.shape == (20, 5) and (kept_copies or rows > 1)
    assert all(
        set(map(str, ours)) <= set(map(str, theirs))
        for ours, theirs in zip(made.T, real.T, strict=True)
    )
