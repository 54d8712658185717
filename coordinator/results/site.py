"""The layout of `site.json`: what a node that was started by hand knows of a run.

Its figures are of that node's own test rows, and exact, since they stay on its machine.
"""

from fedrig.coordinator.results.files import StoredFile
from fedrig.coordinator.results.result import CountedMetrics, Interval, Metrics, ScoreCurves
from fedrig.datasets.form import ExampleForm
from fedrig.datasets.series.alarms import AlarmSummary

SITE_FILE = "site.json"


class SiteScores(ScoreCurves):
    """How one model does on the site's test rows."""

    test: CountedMetrics
    intervals: dict[str, Interval | None]


class SiteResult(StoredFile):
    """One site's results in a finished run."""

    name: str  # in the run, such as edge-1
    data_name: str
    classes: list[str]
    train_rows: int
    models: dict[str, SiteScores]  # "global" and "personalised", if there are test rows
    constant: Metrics | None  # what the best constant answer gets
    beats_constant: bool | None  # the global model
    rounds: dict[int, Metrics]  # the scores after each round that the node was in
    target: str = ""
    form: ExampleForm = ExampleForm()
    alarms: AlarmSummary | None = None  # with a horizon
    epsilon: float | None = None  # under patient-level privacy, by this site's own account
    delta: float | None = None
