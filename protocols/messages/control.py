"""What the coordinator and a node say to each other, outside the rounds.

node           coordinator
Hello      ->
           <-  Setup      settings and dealt rows
Summarised ->
           <-  Prepare    the merged encoding; the node builds and compiles
Prepared   ->
           <-  Roster     who is where; again whenever that changes
Linked     ->
           <-  Augment    if rows are to be made
Augmented  ->
           <-  Go         one round
Done       ->
           <-  Score      the barrier
Scored     ->
           <-  Stop
"""

from typing import Literal

from fedrig.protocols.arrays import Array, DoubleRows, Floats, Ints
from fedrig.protocols.messages.base import LongText, Message
from fedrig.protocols.messages.evaluation import ScoreCounts
from fedrig.protocols.messages.training import Amount

Detail = None | bool | int | float | str | list[str] | list[float] | dict[str, float | None]

BEAT_SECONDS = 1.0
SILENT_BEATS = 10  # missed in a row before a node counts as frozen


class Heartbeat(Message):
    """A sign of life, sent by the event loop even while the node trains."""


class Hello(Message):
    version: str
    code: dict[str, str]  # hashes of the user's files
    host: str
    pid: int
    cores: int
    cpu: str
    has_data: bool  # a table of its own


class Describe(Message):
    settings: LongText


class Described(Message):
    target: str
    classes: dict[str, int]  # those with enough rows to be named
    columns: dict[str, Literal["number", "category", "date", "empty"]]
    left_out: list[str]


class RawRows(Message):
    values: DoubleRows
    labels: Ints
    column_group_ids: Ints | None


class Setup(Message):
    settings: LongText
    listen: bool
    reads_counters: bool  # one node on each host does
    table: LongText  # the schema
    rows: dict[str, RawRows]  # by use: train, test and so on


class SetupDone(Message):
    host: str  # what others dial
    port: int
    rows: int
    summary: LongText


class Compile(Message):
    encoding: LongText
    most_rows: int  # that this node may come to train on


class Compiled(Message):
    weights: int
    compiled: bool | None  # None if this node computes nothing
    libraries: dict[str, str]
    wall_seconds: Amount  # to build the model and compile
    cpu_seconds: Amount
    memory_bytes: int


class RosterEntry(Message):
    name: str
    is_alive: bool
    rows: int
    host: str
    port: int


class Roster(Message):
    members: list[RosterEntry]
    dialers: Ints  # the links, as positions in `members`
    listeners: Ints


class Linked(Message):
    unreachable: dict[str, str]  # why, by peer


class StartRound(Message):
    round: int
    absent: list[str]  # lost, or still busy with an earlier round
    newcomers: list[str]  # just came, or missed the end of the last round


class Event(Message):
    event: str
    details: dict[str, Detail]


class RoundReport(Message):
    round: int
    clock: Amount
    meters: DoubleRows  # phases × readings
    memory_bytes: int
    host_joules: Amount | None = None  # by the host's hardware counters, since this node last said
    is_current: bool = False  # otherwise it is a newcomer in the next round
    weights: Floats | None = None  # from those who hold the global model, or a part of it
    participants: list[str] | None = None  # from those who aggregated
    missed: list[str] = []  # who did not meet this node's deadline
    trainings: int = 0
    row_bits: int = 0  # of all the rows put through training steps
    train_loss: float | None = None
    events: list[Event] = []


class Augment(Message):
    """One of three: how many rows to make, how many of each class, or rows that were made."""

    rows: int
    counts: Ints | None
    given: RawRows | None


class Augmented(Message):
    done: RoundReport
    made: RawRows | None  # all that was ordered by class, or else a sample if the rows were dealt


class Evaluate(Message):
    weights: Floats | None
    personal: bool  # score the personalised model too
    final: bool  # and send its weights


class Evaluated(Message):
    shared: ScoreCounts | None
    personal: ScoreCounts | None
    personal_weights: Floats | None


class SaveState(Message):
    pass


class NodeState(Message):
    """All that a node carries between rounds. Sent to a node, it restores that."""

    arrays: dict[str, Array]


class PeerLost(Message):
    name: str


class Failed(Message):
    reason: LongText
    bad_input: bool


class Stop(Message):
    refusal: str = ""
    finished: bool = False
    next_code: str = ""  # for a node that stays: the join code of the next run at this address
