"""What the coordinator and a node say to each other. None of it counts as the experiment's bytes.

After its `Hello`, and but for `Printed`, a node speaks only to answer an order, one at a time:

    order            answer
    Describe      -> Described      only to a node that has its own table
    Setup         -> SetupDone      settings and rows; back come the columns' summaries
    Survey        -> Surveyed       with differential privacy, noisy counts in their place
    Compile       -> Compiled       the merged encoding; the node builds and compiles the model
    MeasureCosts  -> CostsMeasured  to a few nodes, if the modelled clock lacks a unit cost
    OpenLinks     -> Linked         who is where; sent again whenever that changes
    RestoreState  -> StateRestored  on resuming, and to a node that comes back
    MakeRows, ... -> Augmented      if synthetic rows are to be made
    StartRound    -> RoundReport    one round
    ScoreRows     -> RowsScored     after a round, to a few edges: the coordinator's test rows
    Evaluate      -> Evaluated      an edge's own test rows, or its personalised model
    Validate      -> Validated      likewise for validation rows
    Personalise   -> Personalised   after the last round: fine-tuning, or adding local layers
    ScoreAndForget -> Forgotten     with many edges, to those that have just trained
    SaveState     -> StateSaved     for a checkpoint
    MeasureDevice -> DeviceMeasured only in `fedrig calibrate`

A node may give `Failed` in place of any answer. `Heartbeat`, `Compared`, `Standings`, `PeersLost`
and `Stop` get no answer, and take effect even while the node is busy with an order.
"""

from typing import NamedTuple

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter

from fedrig.protocols.arrays import Array, DoubleRows, Doubles, FloatRows, Floats, Ints
from fedrig.protocols.emulation.profiles import ModelKind
from fedrig.protocols.emulation.readings import SHAPE
from fedrig.protocols.events.node import NodeEvents
from fedrig.protocols.messages.base import LongText, Message
from fedrig.protocols.messages.evaluation import Tally
from fedrig.protocols.messages.privacy import PrivacyPlan
from fedrig.protocols.messages.training import Amount
from fedrig.protocols.privacy.settings import PrivacySettings

MOST_LABEL = 40  # characters


class Heartbeat(Message):
    """A sign of life. It is sent by the event loop, so it goes on while the node trains."""


class Hello(Message):
    """A node's first message, by which the coordinator admits or refuses it."""

    version: str
    code: dict[str, str]  # hashes of the user's files, by the setting that names each
    host: str
    pid: int
    process: str  # equal for the nodes that share a process
    is_packed: bool  # whether it does
    open_files: int  # the most that this process may have
    cores: int
    cpu: str
    has_data: bool  # a table of its own
    demands: PrivacySettings | None = None  # the least that its owner accepts
    label: str = Field("", max_length=MOST_LABEL)  # what its owner wants it to be shown as


class Describe(Message):
    """Asks a node to read its own table, and to say what shape it has."""

    settings: LongText


class Described(Message):
    """The names and summaries of a node's own table."""

    profile: LongText  # a `datasets.tabular.profile.SiteProfile`


class Compared(Message):
    """Tells a node's owner how its table differs from others. The fields are `TablesCompared`'s."""

    table: list[list[str]]
    differences: list[str]
    is_waiting: bool
    may_be_real: list[str]


class RawRows(Message):
    """Rows before scaling and encoding. The fields are those of `datasets.tabular.table.Rows`."""

    values: Array
    labels: Ints
    column_group_ids: Ints | None = None
    targets: Doubles | None = None
    ends: Ints | None = None
    missing: Array | None = None
    length: int = 1


class Setup(Message):
    """Gives a node the experiment and its rows."""

    settings: LongText
    listen: bool
    reads_counters: bool  # one node on each host reads its energy counters
    table: LongText  # the schema
    rows: dict[str, RawRows]  # by use: train, test and so on
    patients: Ints | None = None  # for privacy: a number for each training row, if some share one


class SetupDone(Message):
    """Where a node listens, and the summary of its training rows from which scaling is merged."""

    host: str  # what others dial
    port: int
    rows: int
    readings: int  # that its training windows are cut from; 0 but for a series
    test_rows: int
    validation_rows: int
    classes: list[int]  # its training rows in each; an own table's counts under 5 are given as 0
    summary: LongText


class Compile(Message):
    """Tells a node to encode its rows, and to build and compile the model."""

    encoding: LongText
    most_rows: int  # that this node may come to train on
    most_readings: int  # of a series, likewise
    # To start from, for a node that has a first model or local layers:
    weights: Floats | None = None
    privacy: PrivacyPlan | None = None


class Compiled(Message):
    """The model's size, and what building and compiling it cost."""

    weights: int
    update_bits: int  # of an update's weights, as they are sent
    local: list[int]  # where each stretch of the layers that stay on an edge starts, and ends
    compiled: bool | None  # whether XLA took it; None if this node computes nothing
    libraries: dict[str, str]
    wall_seconds: Amount
    cpu_seconds: Amount
    memory_bytes: int
    units: list[str] = []  # of work, that the modelled clock will count on this node


class MeasureCosts(Message):
    """Tells a node to time some of its units of work, while the others are idle."""

    units: list[str]


class CostsMeasured(Message):
    """The CPU seconds of each."""

    costs: dict[str, Amount]


class MeasureDevice(Message):
    """For `fedrig calibrate`: tells a node to time its machine."""


class DeviceMeasured(Message):
    """A training step of each reference model, and the machine's power if it has counters."""

    step_seconds: dict[ModelKind, Amount]
    idle_watts: Amount | None = None
    busy_watts: Amount | None = None


class RosterEntry(NamedTuple):
    """One node, as the others need to know it."""

    name: str
    is_alive: bool
    rows: int
    host: str
    port: int


ROSTER_ENTRIES = TypeAdapter(list[RosterEntry])


class Roster(Message):
    """All nodes of the run, the links between those that are alive, and what work costs them."""

    members: LongText  # `ROSTER_ENTRIES` as JSON
    dialers: Ints  # the links, as positions in `members`
    listeners: Ints
    costs: dict[str, Amount]  # by unit, for the modelled clock


class OpenLinks(Message):
    """Tells a node to dial the peers that the latest roster gives it."""

    number: int  # of that roster
    roster: Roster | None  # only for the first node of each process, since it may be large


class Linked(Message):
    """A node has dialled the peers that the roster gave it."""

    unreachable: dict[str, str]  # why, by peer


class StartRound(Message):
    """Tells a node to run its role's program once."""

    round: int
    # All by `names.as_mask`:
    chosen: str  # the edges that are to train
    out_of_step: str  # may have missed a compressed message, on which the next would build
    absent: str  # lost, unavailable, or still busy with an earlier round
    newcomers: str  # just came, or missed the end of the last round
    is_paid: bool = True  # False if no privacy is left to spend: the round only hands the model out
    share_awaited: float = 1.0  # of the chosen edges; under 1 where a surplus is sampled
    elapsed: Amount = 0.0  # the modelled seconds of the rounds so far
    behind: dict[str, Amount] = {}  # how much later than the others a straggler's clock starts


class RoundReport(Message):
    """A node's program has ended: what it cost, and what came of it."""

    round: int
    clock: Amount  # the modelled seconds that it took
    busy_seconds: Amount = 0.0  # of the host, on that clock: before any slow-down
    meters: DoubleRows  # see `emulation.readings`
    memory_bytes: int
    host_joules: Amount | None = None  # by the host's hardware counters, since this node last said
    is_up_to_date: bool = False  # otherwise it is a newcomer in the next round
    weights: Floats | None = None  # from those who hold the global model, or a part of it
    participants: list[str] | None = None  # from those who aggregated
    missed: list[str] = []  # whom this node really stopped waiting for
    overdue: list[str] = []  # and whom on the modelled clock alone
    pending: list[str] = []  # whose updates it will take in a later round
    trainings: int = 0
    row_bits: int = 0  # of all the rows put through training steps
    train_loss: float | None = None
    reported: dict[str, FiniteFloat] = {}  # for the strategy's `select`
    local_weights: Floats | None = None  # from an edge that trained: its local layers
    saw_fault: bool = False  # something that it waited for did not come, or was of no use
    events: NodeEvents = []

    @property
    def has_sound_meters(self) -> bool:
        """Whether its readings can be added to the run's."""
        return self.meters.shape == SHAPE and bool(np.isfinite(self.meters).all())


class MakeRows(Message):
    """Tells an edge to add so many synthetic rows to its training rows."""

    rows: int  # 0 for as many as it has


class MakePooledRows(Message):
    """Tells the cloud to make so many rows of each class with the pooled GAN, and to send them."""

    counts: Ints


class AddRows(Message):
    """Gives an edge its part of the pooled GAN's rows, or those that its private GAN once made."""

    rows: RawRows


Augment = MakeRows | MakePooledRows | AddRows


class Augmented(Message):
    """What augmentation cost, and the rows that the coordinator is to see."""

    report: RoundReport
    made: RawRows | None  # all of a pooled or a private GAN's, or else a sample of an edge's


class Evaluate(Message):
    """Tells an edge to score models on its test rows."""

    round: int  # that has just ended, though the edge may have rested in it
    weights: Floats | None  # the global model
    personal: bool  # score the personalised model too
    final: bool  # and send the details below
    with_weights: bool = False  # of the personalised model


class Evaluated(Message):
    """An edge's scores. One is None if there is no such model, or no test row."""

    shared: Tally | None
    personal: Tally | None
    personal_weights: Floats | None = None
    # From an edge whose rows are the coordinator's: that model's outputs for each test row.
    personal_rows: FloatRows | None = None
    # From one with its own table, in their place: how many patients or distinct rows its figures
    # are of, and for the model that is judged `own_data.design_effect` or `Task.moments`.
    units: int = Field(0, ge=0)
    design_effect: Amount = 1.0
    moments: DoubleRows | None = None


class Validate(Message):
    """Tells an edge to score a model on its validation rows."""

    weights: Floats | None  # the global model; None for the edge's own


class Validated(Message):
    """An edge's scores on its validation rows. None if it has no model, or too few rows to say."""

    counts: Tally | None


class Personalise(Message):
    """Tells an edge to make its personalised model from the run's final one."""

    round: int
    weights: Floats | None  # None where the edge holds a final model of its own
    is_paid: bool = True  # False if no privacy is left for fine-tuning


class Personalised(Message):
    """What fine-tuning cost. None if there was none."""

    report: RoundReport | None


class ScoreAndForget(Message):
    """Tells an edge to keep its personalised model's outputs on its test rows, and not the model.

    Thousands of edges could not each hold a large model until the run's end.
    """


class Forgotten(Message):
    """The edge has done so."""


class ScoreRows(Message):
    """Tells an edge to score a model on rows that need not be its own."""

    weights: Floats
    key: str  # under which the edge keeps the rows
    rows: RawRows | None  # None for those that it last got under this key
    piece: int  # how many to put through the model together


class RowsScored(Message):
    """The model's outputs for each row, such as the classes' probabilities."""

    outputs: FloatRows


class SaveState(Message):
    """Asks a node for all that it carries between rounds."""

    with_personal: bool = True  # the result of its last training, which no later round needs


class StateSaved(Message):
    """All that a node carries between rounds, as named arrays."""

    arrays: dict[str, Array]


class RestoreState(Message):
    """Gives a node back the arrays that it once saved."""

    arrays: dict[str, Array]


class StateRestored(Message):
    """The node is where it was when it saved."""


class Printed(Message):
    """A line that the user's code printed on a node. It comes unasked."""

    text: str = Field(max_length=10_000)


class Standings(Message):
    """After a round: the whole run's figures, for a node's owner to set their own beside."""

    round: int
    is_last: bool
    metric: str
    score: float | None  # on all edges' test rows; None where it would give another site's away
    updates: int | None  # that were in the round's model; None where the sample is secret
    rows: (
        int | None
    )  # of the edges that are in the run; None where the coordinator has only a noisy count
    own_bytes: int  # sent by this node so far
    bytes: int | None  # and by all edges; None where it would show how many were sampled


class PeersLost(Message):
    """Tells the nodes that some of them are gone, so that nobody waits for those."""

    names: list[str]


class Failed(Message):
    """A node could not carry out an order."""

    reason: LongText
    bad_input: bool  # the experiment is at fault, so the whole run must end


class Stop(Message):
    """The run is over for this node."""

    refusal: str = ""  # why it was not admitted
    finished: bool = False
