"""The messages of prediction: a request and its response, and the orders of a load test."""

from typing import Literal

from fedrig.protocols.arrays import Array, DoubleRows, FloatRows, Floats
from fedrig.protocols.messages.base import LongText, Message
from fedrig.protocols.messages.training import Amount
from fedrig.protocols.topologies.names import Role

TIERS: tuple[Role, ...] = ("edge", "fog", "cloud")
SENSOR = "sensor"  # the node that plays every patient's sensor
# Who answers: one tier, or the edge unless it is busy or unsure, and otherwise the tiers above it.
type Route = Literal["edge", "fog", "cloud", "tiered"]
# The columns of `LoadTestResult.times`. A refused request's are not numbers.
TIMES = ("response", "queue", "compute", "hops", "joules", "sent late")
RESPONSE, QUEUE, COMPUTE, HOPS, JOULES, SENT_LATE = range(len(TIMES))


class PredictRequest(Message):
    """Rows to predict for, and who is to answer."""

    id: int
    tier: Route
    rows: Array  # see `datasets.requests`
    patient: int = 0


class PredictResponse(Message):
    """The probabilities, or why there are none, and what they took on the nodes that had them."""

    id: int
    probabilities: FloatRows | None = None  # rows × classes; or one column of numbers or risks
    refusal: str = ""
    queue_seconds: Amount = 0.0
    compute_seconds: Amount = 0.0  # of its whole batch
    batch: int = 1
    hops: int = 1  # the links that it came back over
    joules: Amount = 0.0  # modelled


class Upstream(Message):
    """The node to which requests are passed on."""

    name: str
    host: str
    port: int


class RealModel(Message):
    """A model that a node is to run for each request."""

    settings: LongText
    encoding: LongText
    weights: Floats


class TimedModel(Message):
    """A model that was run beforehand on all the rows that will be sent, and was timed."""

    outputs: FloatRows  # a request's is at its id, modulo their number
    batch_seconds: Amount  # on the host, for a batch and for each row in it
    row_seconds: Amount


class Serve(Message):
    """Tells a node to answer requests from now on, with an empty queue."""

    settings: LongText  # for the links and devices
    model: RealModel | TimedModel
    upstream: Upstream | None
    queue_rows: int
    confidence: float  # an edge passes on a tiered request whose highest probability is lower


class Serving(Message):
    """Where a node takes requests."""

    host: str
    port: int
    memory_bytes: int


class LoadTest(Message):
    """Tells the sensor node to send so many requests along one route."""

    settings: LongText
    entries: list[Upstream]  # the edges, which take the patients in turn; or the cloud
    tier: Route
    rows: Array
    requests: int
    rate: float  # of all patients together
    patients: int
    is_periodic: bool  # otherwise they come at random


class LoadTestResult(Message):
    """The time and cost of each request."""

    times: DoubleRows  # requests × TIMES
    warm_up: DoubleRows
    request_bytes: int
    response_bytes: int
    seconds: float  # from the first request's due time to the last answer, with any idle time


class Welcome(Message):
    """What `fedrig serve` tells a new client."""

    encoding: LongText
    column_group: int | None  # None if the server takes rows of any
