"""The layout of `result.json`. `summary.py` fills it in."""

from typing import Literal

from pydantic import BaseModel, Field

from fedrig.coordinator.results.files import StoredFile
from fedrig.datasets.form import ExampleForm
from fedrig.datasets.series.alarms import AlarmSummary
from fedrig.protocols.topologies.names import who

RESULT_FILE = "result.json"
Status = Literal["finished", "failed", "interrupted"]
Interval = list[float]  # its lower and upper end
Confusion = list[list[int]]  # true × predicted

# By task, the metric that says whether a model is better than a constant answer. Higher is better.
JUDGED_BY = {"classification": "balanced_accuracy", "regression": "r2", "survival": "c_index"}


class Metrics(BaseModel):
    """How good a model is on some rows. A figure is None where it cannot be worked out."""

    accuracy: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    auc: float | None = None
    loss: float | None = None
    balanced_accuracy: float | None = None  # this and the rest since format 2
    specificity: float | None = None
    auprc: float | None = None
    brier: float | None = None
    rmse: float | None = None  # these three for regression
    mae: float | None = None
    r2: float | None = None
    c_index: float | None = None  # for survival


class CountedMetrics(Metrics):
    """Metrics, with the counts behind them."""

    rows: int
    confusion: Confusion  # empty without classes, and for each of many edges


class CalibrationBin(BaseModel):
    """A group of like probabilities: their mean, the share that came true, and their number."""

    predicted: float
    observed: float
    count: int


class ScoreCurves(BaseModel):
    """How a classifier's probabilities fit the test rows. They are empty for other tasks."""

    roc: list[list[float]] | None = None  # pairs of false and true positive rates
    precision_recall: list[list[float]] = []  # pairs of recall and precision; since format 2
    calibration: list[CalibrationBin] = []  # since format 2


class HeadlineDetails(ScoreCurves):
    """What the headline metrics rest on."""

    model: Literal["global", "personalised"]
    rows: int
    positive_class: str | None
    confusion: Confusion | None
    intervals: dict[str, Interval | None] | None
    # Since format 2:
    rows_sha256: str | None = None  # equal for runs with the same test rows; None with own tables
    planned_rows: int | None = None
    unscored_edges: list[str] = []  # whose test rows are missing from every figure
    withheld_counts: int = 0  # small cells of own tables' confusion matrices, which are estimated
    independent_units: int | None = None  # groups or distinct rows, which the intervals rest on
    personalised_rows: int | None = None  # the global model stands in for the others
    has_rare_class: bool = False
    class_weights: dict[str, float] | None = None  # None if the most probable class is predicted
    threshold: float | None = None
    constant: Metrics | None = None  # what the best constant answer gets
    constant_by_edge: Metrics | None = None  # and one for each edge, by its own classes' shares
    to_beat: float | None = None  # the balanced accuracy, R² or C-index that is clearly above it
    beats_constant: bool | None = None
    lowest_loss: tuple[float, int] | None = None  # of any round, and that round
    compares_across_edges: bool = True  # for survival; not where the rows stayed on their edges


class PartResult(BaseModel, validate_by_name=True):
    """How the global and the personalised models do on the test rows of some of the edges."""

    train_rows: int
    global_model: CountedMetrics | None = Field(alias="global")
    personalised: CountedMetrics | None


class EdgeResult(PartResult):
    """The same for one edge."""

    site: str | None
    column_group: int
    label: str = ""  # since format 2: the name that its owner gave it
    # Since format 2: of its training rows, in the classes' order. Empty if it did not tell them.
    class_shares: list[float] = []


class Pair(BaseModel, validate_by_name=True):
    """One figure for both kinds of model, from the same test rows."""

    global_model: float | None = Field(alias="global")
    personalised: float | None


class Personalisation(BaseModel):
    """The personalised models beside the global one, by the headline metric.

    The last two are over the `edges` that have a figure for both models. Each model has its own
    worst tenth, which is the mean of its lowest figures on one edge in ten, rounded up.
    """

    metric: str
    edges: int
    overall: Pair
    mean_over_edges: Pair
    worst_tenth: Pair


VIEWS = {"overall": "Overall", "mean_over_edges": "Mean over edges", "worst_tenth": "Worst tenth"}


class DataCounts(BaseModel):
    """The size of the table."""

    rows: int
    features: int
    classes: dict[str, int]


class Seconds(BaseModel):
    """How long the run took. All but `modelled` are measured."""

    total: float | None
    startup: float | None
    round_median: float | None
    modelled: float
    clock: Literal["modelled", "measured"] = "measured"  # since format 2: what `modelled` goes by
    uncounted: float | None = None  # CPU time of the user's own code, if it is most of the work


class Traffic(BaseModel):
    """Bytes between nodes: in all, to or from the cloud, and sent by edges."""

    total: int
    cloud: int
    from_edges: int | None = None  # since format 2


class Energy(BaseModel):
    """Modelled joules."""

    joules: float
    source: Literal["model", "none"]
    compute_joules: float
    radio_joules: float
    idle_joules: float
    by_role: dict[str, float]


class AugmentationCost(BaseModel):
    """What making synthetic rows took, before round 1."""

    seconds: float
    modelled_seconds: float
    joules: float


class UpdateCounts(BaseModel):
    """How many of the edges' updates were in the rounds' models, and what was thrown away."""

    planned: int = 0
    counted: int = 0
    sat_out: int = 0  # not asked for, since their edges were still busy on the modelled clock
    discarded: dict[str, dict[str, int]] = {}  # messages, by sender and then by defect


class Staleness(BaseModel):
    """In asynchronous training, how many server steps old the updates were when they were taken."""

    mean: float
    most: int
    counts: dict[int, int]  # of updates, by staleness


class SampledSteps(BaseModel):
    """Noisy steps on Poisson samples, as any accountant takes them."""

    sampling_rate: float
    steps: int
    noise_multiplier: float


class EdgePrivacy(SampledSteps):
    """All that one edge has released: its training steps, and the rest."""

    epsilon: float
    summary_noise_multiplier: float | None  # of one Gaussian release that costs as all surveys did
    gan: SampledSteps | None
    sat_out_from: int | None  # the round from which it had no budget left, while others went on


class PrivacyResult(BaseModel):
    """The differential privacy that a run has spent."""

    unit: Literal["patient", "edge"]
    epsilon: float  # the largest of any edge
    delta: float
    delta_for_names: float  # the part of δ that is not the accountant's
    budget: float | None  # the setting `epsilon`
    is_spent: bool  # whether no further round could be paid for
    planned_rounds: int
    is_simulated: bool  # whether the noise came from the seed
    patient_column: str | None  # as far as the coordinator knows
    has_own_data: bool
    edges: dict[str, EdgePrivacy]


class ModelFacts(BaseModel):
    """The model's size, and whether XLA could compile it."""

    weights: int | None
    compiled: bool


class HostFacts(BaseModel):
    """A machine that nodes ran on."""

    host: str
    cpu: str
    cores: int
    nodes: list[str]
    measured_joules: float | None


class RunResult(StoredFile):
    """All that is known about a run that has ended, however it did."""

    FORMAT = 2

    status: Status
    rounds: int
    weights_sha256: str | None
    inputs_sha256: str | None = None  # since format 2
    reproducible: bool
    not_reproducible_because: list[str]
    data: DataCounts
    data_name: str
    data_sha256: str
    simulated_data: bool
    target: str = ""  # this and the next two since format 2
    form: ExampleForm = ExampleForm()
    alarms: AlarmSummary | None = None  # with a horizon
    test: Metrics
    test_details: HeadlineDetails
    validation: Metrics | None = None  # this and the next since format 2
    best_round: int | None = None  # with early stopping, the round whose model was kept
    personalised: CountedMetrics | None
    personalisation: Personalisation | None = None  # since format 2
    sites: dict[str, PartResult]
    column_groups: dict[str, PartResult]
    edges: dict[str, EdgeResult]
    spread: float | None
    seconds: Seconds
    nodes_outnumber_cores: bool
    links: Literal["emulated", "unshaped"]
    bytes: Traffic
    energy: Energy
    augmentation: AugmentationCost | None
    network: list[tuple[str, str]]
    elections: dict[str, int]
    papers: dict[str, dict[str, float] | None]
    model: ModelFacts
    lost: dict[str, str]
    empty_places: dict[str, int] = {}  # since format 2: a lobby's, with their training rows
    updates: UpdateCounts = UpdateCounts()  # since format 2
    staleness: Staleness | None = None  # since format 2
    privacy: PrivacyResult | None = None  # this and the next since format 2
    secure_aggregation: bool = False
    notes: list[str]
    versions: dict[str, str]
    hosts: list[HostFacts]
    error: str | None
    # Since format 2: what `fedrig resume` needs beside the folder. None if it finished, or
    # if resuming cannot help.
    resume_options: list[str] | None = []
    folder: str
    resumed: bool

    def shown_as(self, name: str) -> str:
        """An edge, site or other node, as a table names it."""
        if name in self.empty_places:
            return f"{name} (empty)"
        return who(name, self.edges[name].label) if name in self.edges else name

    @property
    def headline_metric(self) -> str:
        """What the run is judged by first."""
        return headline_for(self.form.task, self.test_details.has_rare_class)


def headline_for(task: str, has_rare_class: bool = False) -> str:
    """Accuracy, unless a class is rare: then a model that never finds it would score well."""
    return JUDGED_BY[task] if has_rare_class or task != "classification" else "accuracy"
