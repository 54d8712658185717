import numpy as np
import pytest
from sklearn import metrics

from fedrig.coordinator.analysis.metrics import Evaluation
from fedrig.protocols.messages.evaluation import ScoreCounts


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("confidence", [0.3, 3])
def test_merged_counts_give_scikit_learns_figures_for_the_pooled_rows(classes, confidence):
    random = np.random.default_rng(0)
    labels = random.integers(classes, size=900).astype(np.int32)
    odds = np.exp(confidence * (random.normal(size=(900, classes)) * 0.7 + np.eye(classes)[labels]))
    chances = (odds / odds.sum(1, keepdims=True)).astype(np.float32)
    parts = [
        ScoreCounts.of(chances[rows], labels[rows]) for rows in np.split(np.arange(900), [1, 500])
    ]
    said, average = chances.argmax(1), "binary" if classes == 2 else "macro"
    scores = chances[:, 1] if classes == 2 else chances
    found = Evaluation.merged([*parts, None], classes).metrics().model_dump()
    assert found.pop("auc") == pytest.approx(
        metrics.roc_auc_score(labels, scores, multi_class="ovr"), abs=5e-4
    )
    assert found == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, said),
            "precision": metrics.precision_score(labels, said, average=average),
            "recall": metrics.recall_score(labels, said, average=average),
            "f1": metrics.f1_score(labels, said, average=average),
            "loss": metrics.log_loss(labels, chances),
        },
        abs=1e-6,
    )


def test_one_class_has_no_auc_and_no_rows_have_no_figures():
    tally = ScoreCounts.of(
        np.array([[0.2, 0.8], [np.nan, np.nan]], np.float32), np.ones(2, np.int32)
    )
    found = Evaluation.merged([tally], 2).metrics().model_dump()
    assert found["auc"] is None and found["accuracy"] == 0.5 and np.isfinite(found["loss"])
    assert Evaluation.merged([None], 2) is None
