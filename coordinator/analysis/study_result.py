"""The layout of `study.json`. `study.py` fills it in."""

from typing import Literal, cast

from pydantic import BaseModel

from fedrig.coordinator.results.files import StoredFile
from fedrig.coordinator.results.result import VIEWS, Confusion, Interval, Metrics

STUDY_FILE = "study.json"
MARKER_FILE = ".study"  # holds a hash of the settings that all variants share
COSTS = ("seconds", "modelled_seconds", "bytes", "joules")  # columns of rounds.csv
# A run's `Personalisation` as flat keys, such as "personalised_worst_tenth".
PERSONAL_KEYS = [f"{model}_{view}" for view in VIEWS for model in ("global", "personalised")]


class Estimate(BaseModel):
    """A mean over runs, with its 95% interval where there is one."""

    mean: float | None
    sd: float | None = None
    interval: Interval | None = None
    n: int


class PairedTest(BaseModel):
    """A test of the differences between paired runs. A figure is None where it is not defined."""

    difference: float | None
    interval: Interval | None
    n: int
    t: float | None = None
    p: float | None = None
    normality_p: float | None = None
    welch_t: float | None = None
    welch_p: float | None = None


class VariantTest(PairedTest):
    """One variant against another, with the p-value after Holm's correction."""

    variant: str
    against: str
    p_holm: float | None
    unlike_rows: int = 0  # repeats that were not paired, because their test rows differ


class Costs(BaseModel):
    """What runs took, without their start-up."""

    seconds: Estimate
    modelled_seconds: Estimate
    bytes: Estimate
    joules: Estimate


class CostsToTarget(Costs):
    """What it took until the target score was first reached, in the runs where it was."""

    reached: int
    rounds: Estimate


class VariantResult(Costs):
    """One variant, over its finished runs."""

    runs: int
    accuracy: Estimate
    precision: Estimate
    recall: Estimate
    f1: Estimate
    auc: Estimate
    loss: Estimate
    balanced_accuracy: Estimate = Estimate(mean=None, n=0)  # this and the next eight since format 2
    specificity: Estimate = Estimate(mean=None, n=0)
    auprc: Estimate = Estimate(mean=None, n=0)
    brier: Estimate = Estimate(mean=None, n=0)
    rmse: Estimate = Estimate(mean=None, n=0)
    mae: Estimate = Estimate(mean=None, n=0)
    r2: Estimate = Estimate(mean=None, n=0)
    c_index: Estimate = Estimate(mean=None, n=0)
    no_better_than_constant: int = 0  # of its runs
    personalisation: dict[str, Estimate] = {}  # by `PERSONAL_KEYS`, of the `headline_metric`
    bytes_from_edges: Estimate = Estimate(mean=None, n=0)
    epsilon: float | None = None  # the most that any of its runs spent
    classes: list[str]
    confusion: Confusion | None  # summed over the runs
    to_target: CostsToTarget
    curve: list[float | None]  # the mean of the study's `metric` after each round
    curve_seconds: list[float] = []  # since format 2: the mean modelled time by each round's end

    def estimate(self, key: str) -> Estimate:
        """A metric or a cost, by its name."""
        return cast(Estimate, getattr(self, key))


class CellResult(Metrics):
    """One run of a study: a variant, under one seed or fold."""

    variant: str
    repeat: str
    folder: str | None  # from the study's folder
    error: str | None
    seconds: float | None = None
    modelled_seconds: float | None = None
    bytes: float | None = None
    joules: float | None = None
    personalisation: dict[str, float | None] = {}  # by `PERSONAL_KEYS`


class StudyResult(StoredFile):
    """A study's runs, summed up and tested against each other."""

    FORMAT = 2
    status: Literal["finished", "failed"]
    folder: str
    data_names: list[str]
    simulated_data: bool
    nodes_outnumber_cores: bool
    target_accuracy: float
    # Since format 2:
    metric: str = "accuracy"  # what variants are judged by: the user's choice, or else the next
    headline_metric: str = "accuracy"  # see `headline_for`
    target_metric: str = "accuracy"  # what `target_accuracy` is of
    notes: list[str] = []
    variants: dict[str, VariantResult]
    tests: dict[str, list[VariantTest]]  # by metric, and for "personalised_overall"
    cells: list[CellResult]
