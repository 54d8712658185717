"""Which metrics each task has, how far they range, and which way is better."""

from math import inf

from fedrig.errors import BadInput

METRICS_OF = {
    "classification": (
        "accuracy",
        "balanced_accuracy",
        "recall",
        "specificity",
        "precision",
        "f1",
        "auc",
        "auprc",
        "brier",
        "loss",
    ),
    "regression": ("r2", "rmse", "mae", "loss"),
    "survival": ("c_index", "loss"),
}
LOWER_IS_BETTER = ("loss", "brier", "rmse", "mae")


def bounds_of(metric: str) -> tuple[float, float]:
    """The least and the most that a metric can be."""
    return (0, inf) if metric in LOWER_IS_BETTER else (-inf, 1) if metric == "r2" else (0, 1)


def merit(metric: str, value: float) -> float:
    """A metric's value, turned so that higher is better."""
    return -value if metric in LOWER_IS_BETTER else value


def check_metric(metric: str | None, task: str) -> None:
    """Raises `BadInput` if the user chose a metric that the task does not have."""
    if metric and metric not in METRICS_OF[task]:
        raise BadInput(
            f"A {task} has no metric {metric}. Choose one of {', '.join(METRICS_OF[task])}."
        )
