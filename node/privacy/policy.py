"""The one policy for what may leave a node. Every message to the coordinator or a peer passes it.

Each field of each message to the coordinator is listed below with what it can reveal. A run's
settings, and whether the node has its own data, decide which of those kinds are withheld. A message
or a field that is not listed cannot be sent by a node that withholds anything, so one that is added
to fedrig later is closed until somebody has thought about it.
"""

from enum import Flag, auto
from typing import Any, NamedTuple

from fedrig.datasets.tabular.profile import SiteProfile
from fedrig.errors import BadInput
from fedrig.node.privacy.sealing import sealed
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.events import node as events
from fedrig.protocols.messages import control, inference
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.privacy import Surveyed
from fedrig.protocols.messages.training import Coded, Examples, Model, Update
from fedrig.protocols.topologies.names import role_of


class Reveals(Flag):
    """What a field can give away."""

    ROWS = auto()  # training rows, or rows that were made from them without noise
    MADE_ROWS = auto()  # synthetic rows, which are like `ROWS` unless a private GAN made them
    FIGURES = auto()  # exact figures of the training rows
    SIZE = auto()  # how much training was done; under patient-level privacy it is the planned
    OWN_MODEL = auto()  # a model that this edge alone has trained, or its outputs
    UPDATE = auto()  # the same, unmasked, to an aggregator
    FREE_TEXT = auto()  # whatever the user's code printed, logged or reported
    ERRORS = auto()  # their text may quote a cell


def withheld_by(settings: Experiment | None, name: str, has_own_data: bool) -> Reveals:
    """What a node keeps to itself. Until it has the settings, it has computed nothing."""
    kinds = Reveals(0)
    if has_own_data:
        kinds |= Reveals.ROWS | Reveals.MADE_ROWS | Reveals.ERRORS
    if settings is None or role_of(name) != "edge":
        return kinds
    if settings.secure_aggregation:
        kinds |= Reveals.OWN_MODEL | Reveals.UPDATE | Reveals.FREE_TEXT
    if settings.privacy_unit:
        kinds |= Reveals.ROWS | Reveals.FIGURES | Reveals.FREE_TEXT
    if settings.privacy_unit == "edge":
        kinds |= Reveals.MADE_ROWS | Reveals.SIZE | Reveals.OWN_MODEL
    elif settings.privacy_unit == "patient":
        kinds &= ~Reveals.MADE_ROWS
    return kinds


class _Rule(NamedTuple):
    """What a field reveals, and what is sent in its place: a value, or a function of its own."""

    reveals: Reveals
    instead: Any = None


_ALWAYS = _Rule(Reveals(0))


def _always(names: str) -> dict[str, _Rule]:
    return dict.fromkeys(names.split(), _ALWAYS)


def _layout(name: str, profile: str) -> str:
    return SiteProfile.model_validate_json(profile).layout().model_dump_json()


_EVENTS: dict[type[events.NodeEvent], Reveals] = {
    events.DeadlineMissed: Reveals(0),
    events.ModelledDeadlineMissed: Reveals(0),
    events.ArrivalOrderUsed: Reveals(0),
    events.UpdatesTaken: Reveals(0),
    events.DelayModelled: Reveals(0),
    events.MessageDiscarded: Reveals(0),
    events.MessageLate: Reveals(0),
    events.FaultInjected: Reveals(0),
    events.LoadMeasured: Reveals(0),
    events.RoundTripsMeasured: Reveals(0),
    events.StateLost: Reveals(0),
    events.RowsAugmented: Reveals.SIZE,
    events.GanRowsAugmented: Reveals.SIZE,
    events.PluginEvent: Reveals.FREE_TEXT,
}

# What is always sent is about the machine, the run or the model's size, or is a time that was
# measured, or is a figure of the test and validation rows.
TO_COORDINATOR: dict[type[Message], dict[str, _Rule]] = {
    control.Hello: _always(
        "version code host pid process is_packed open_files cores cpu has_data demands label"
    ),
    control.Described: {"profile": _Rule(Reveals.FIGURES, _layout)},
    control.SetupDone: _always("host port test_rows validation_rows")
    | {
        "rows": _Rule(Reveals.FIGURES, 0),
        "readings": _Rule(Reveals.FIGURES, 0),
        "classes": _Rule(Reveals.FIGURES, []),
        "summary": _Rule(Reveals.FIGURES, ""),
    },
    Surveyed: _always("counts names"),  # made by `respondent.py` alone, and only under privacy
    control.Compiled: _always(
        "weights update_bits local compiled libraries wall_seconds cpu_seconds memory_bytes units"
    ),
    control.DeviceMeasured: _always("step_seconds idle_watts busy_watts"),
    control.CostsMeasured: _always("costs"),
    control.Linked: _always("unreachable"),
    control.RoundReport: _always(
        "round clock meters memory_bytes host_joules is_up_to_date participants missed trainings "
        "saw_fault events overdue pending busy_seconds"
    )
    | {
        "weights": _Rule(Reveals.OWN_MODEL),
        "local_weights": _Rule(Reveals.OWN_MODEL),
        "row_bits": _Rule(Reveals.SIZE, 0),
        "train_loss": _Rule(Reveals.FIGURES),
        "reported": _Rule(Reveals.FREE_TEXT, {}),
    },
    control.Augmented: _always("report") | {"made": _Rule(Reveals.MADE_ROWS)},
    control.Evaluated: _always("shared units design_effect moments")
    | dict.fromkeys(("personal", "personal_weights", "personal_rows"), _Rule(Reveals.OWN_MODEL)),
    control.Validated: _always("counts"),
    control.RowsScored: _always("outputs"),
    control.Personalised: _always("report"),
    control.Forgotten: {},
    control.StateSaved: {"arrays": _Rule(Reveals.OWN_MODEL, sealed)},
    control.StateRestored: {},
    inference.Serving: _always("host port memory_bytes"),
    inference.LoadTestResult: _always("times warm_up request_bytes response_bytes seconds"),
    control.Printed: {"text": _Rule(Reveals.FREE_TEXT | Reveals.ERRORS, "")},
    control.Failed: _always("bad_input")
    | {"reason": _Rule(Reveals.ERRORS, "an error that its owner has been shown")},
}


class ExportPolicy:
    """One node's. It gets stricter, and never less so, when it is told the run's settings."""

    def __init__(self, name: str, has_own_data: bool) -> None:
        self._name, self._has_own_data = name, has_own_data
        self._settings: Experiment | None = None
        self.withheld = withheld_by(None, name, has_own_data)

    def apply(self, settings: Experiment) -> None:
        """Takes the run's settings into account."""
        before = self.withheld if self._settings else Reveals(0)
        self._settings = settings
        self.withheld = before | withheld_by(settings, self._name, self._has_own_data)

    def to_coordinator[M: Message](self, message: M) -> M:
        """The message without what is withheld."""
        if not self.withheld:
            return message
        rules, changes = TO_COORDINATOR[type(message)], dict[str, Any]()
        for field, value in vars(message).items():
            reveals, instead = rules[field]
            if reveals & self.withheld:
                changes[field] = instead(self._name, value) if callable(instead) else instead
            elif isinstance(value, control.RoundReport):
                changes[field] = self.to_coordinator(value)
            elif field == "events":
                changes[field] = [e for e in value if not _EVENTS[type(e)] & self.withheld]
        return message.model_copy(update=changes)

    def check_to_peer(self, message: Message) -> None:
        """Raises `BadInput` for what a topology may not send. It cannot be sent in part."""
        if isinstance(message, Examples):
            self.check_rows()
        if isinstance(message, Update | Model | Coded) and Reveals.UPDATE in self.withheld:
            raise BadInput(f"The topology has {self._name} send weights without their masks.")

    def check_rows(self) -> None:
        """Raises `BadInput` unless the node's rows may leave it."""
        if Reveals.ROWS in self.withheld:
            raise BadInput("The topology asked for this node's rows, which never leave it.")
