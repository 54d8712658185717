"""Asking a trained model: a question and its answer, and the orders that set up a measurement."""

from fedrig.protocols.arrays import DoubleRows, FloatRows, Floats
from fedrig.protocols.messages.base import LongText, Message
from fedrig.protocols.messages.training import Amount
from fedrig.protocols.topologies.names import Role

TIERS: tuple[Role, ...] = ("edge", "fog", "cloud")
SENSOR = "sensor"
CHAIN = (SENSOR, "edge-0", "fog-0", "cloud")  # a question goes along it until it reaches its tier
# The columns of `LoadTestResult.times`. A refused question's are not numbers.
TIMES = ("response", "queue", "compute")


class PredictRequest(Message):
    id: int
    tier: Role
    rows: DoubleRows  # raw, in the encoding's columns; a category is its position in the list


class PredictResponse(Message):
    id: int
    probabilities: FloatRows | None = None  # rows × classes
    refusal: str = ""
    queue_seconds: Amount = 0.0
    compute_seconds: Amount = 0.0  # of its whole batch
    batch: int = 1


class Upstream(Message):
    name: str
    host: str
    port: int


class Serve(Message):
    """Sent again for each trial, with its links and devices."""

    settings: LongText
    encoding: LongText
    weights: Floats
    upstream: Upstream | None
    queue_rows: int


class Serving(Message):
    host: str
    port: int
    memory_bytes: int


class LoadTest(Message):
    edge: Upstream
    tier: Role
    rows: DoubleRows
    requests: int
    rate: float
    clients: int
    seed: int


class LoadTestResult(Message):
    times: DoubleRows  # requests × TIMES, in seconds
    warm_up: DoubleRows
    compute_share_seconds: float  # the mean, with a batch's time divided among its questions
    request_bytes: int
    response_bytes: int
    refused: int
    seconds: float  # from the first question's due time to the last answer


class Welcome(Message):
    """What `fedrig serve` tells a new client."""

    encoding: LongText
    column_group: int
