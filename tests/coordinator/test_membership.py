"""The membership state machine on its own, and admission over the in-memory network."""

import asyncio
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from memory import MemoryNetwork, World, on_fake_clock
from shell import write

from fedrig.coordinator.membership.connections import expect_nodes
from fedrig.coordinator.membership.states import (
    ACTIVE,
    ENROLLED,
    EXPECTED,
    JOINING,
    LOST,
    RE_ENROLLED,
    REJOINING,
    RETURNED,
    STRAGGLING,
    IllegalTransition,
    Membership,
)
from fedrig.protocols.config.frozen import FrozenFile
from fedrig.protocols.messages import control
from fedrig.protocols.version import build
from fedrig.protocols.wire.connection import Address
from fedrig.protocols.wire.notice import SAME_VERSION

NAMES = ["cloud", "edge-0", "edge-1"]


def take_uninformed(members):
    members.inform(names := members.uninformed(), members.roster_number)
    return names


def bring_in(members, name, now=0):
    assert members.enrol(name, now) == name and members.connect(name)
    return members.admit(name)


def started():
    members = Membership(NAMES)
    for name in NAMES:
        bring_in(members, name)
    members.start()
    take_uninformed(members)
    return members


def test_the_way_in_out_and_back():
    members, seen = Membership(NAMES), []
    for step in (
        lambda: None,
        lambda: members.enrol("cloud", 0),
        lambda: members.connect("cloud"),
        lambda: members.admit("cloud"),
        lambda: members.miss_deadline("cloud"),
        lambda: members.catch_up("cloud"),
        lambda: members.drop("cloud", "died"),
        lambda: members.enrol("cloud", 1),
        lambda: members.connect("cloud"),
        lambda: members.admit("cloud"),
        members.readmit,
    ):
        step()
        seen.append(members.status("cloud"))
    assert seen == [
        EXPECTED,
        ENROLLED,
        JOINING,
        ACTIVE,
        STRAGGLING,
        ACTIVE,
        LOST,
        RE_ENROLLED,
        REJOINING,
        RETURNED,
        ACTIVE,
    ]


def test_a_name_is_reserved_for_a_minute_and_a_certificate_connects_once():
    members = Membership(NAMES, by_hand=NAMES[1:])
    assert [members.enrol("", 0) for _ in range(3)] == ["edge-0", "edge-1", None]
    assert (members.enrol("edge-0", 59), members.enrol("edge-0", 60)) == (None, "edge-0")
    assert [members.connect("edge-0") for _ in range(2)] == [True, False]
    assert members.enrol("edge-0", 1000) is None
    assert members.enrol("edge-7", 0) is None and not members.connect("cloud")


def test_an_edge_started_by_hand_frees_its_place_until_the_run_has_started():
    members = Membership(NAMES, by_hand=["edge-1"])
    bring_in(members, "edge-1")
    assert members.drop("edge-1", "closed its lid") == "left" and not members.lost
    assert members.drop("edge-0", "died") == "lost"
    assert bring_in(members, "edge-1") is ACTIVE
    members.start()
    assert members.drop("edge-1", "closed its lid") == "lost"


def test_a_node_that_fails_on_its_way_back_stays_lost_for_its_first_reason():
    members = started()
    members.drop("edge-0", "died")
    take_uninformed(members)
    assert bring_in(members, "edge-0") is RETURNED and "edge-0" not in members.alive()
    assert members.drop("edge-0", "died again") == "still lost"
    assert members.lost == {"edge-0": "died"}
    assert members.readmit() == take_uninformed(members) == []


def test_a_straggler_hears_of_a_loss_when_it_has_caught_up():
    members = started()
    members.miss_deadline("edge-1")
    members.drop("edge-0", "died")
    assert (take_uninformed(members), members.alive()) == (["cloud"], ["cloud", "edge-1"])
    members.catch_up("edge-1")
    assert take_uninformed(members) == ["edge-1"]


@pytest.mark.parametrize(
    ("holders", "expected"), [(["cloud"], ["edge-0", "edge-1"]), (NAMES[1:], ["edge-0"])]
)
def test_who_missed_a_rounds_end_is_a_newcomer_unless_it_holds_its_own_model(holders, expected):
    members = started()
    assert members.newcomers() == NAMES
    members.end_round(dict.fromkeys(NAMES, True), holders)
    members.end_round({"cloud": True, "edge-0": False}, holders)
    assert members.newcomers() == expected


def test_what_the_table_lacks_is_the_coordinators_own_mistake():
    with pytest.raises(IllegalTransition, match="CATCH_UP on cloud, which is ACTIVE"):
        started().catch_up("cloud")


class AnyHistory(RuleBasedStateMachine):
    """Whatever happens in whatever order, beside a plain account of who should be where."""

    names = st.sampled_from(NAMES)

    def __init__(self):
        super().__init__()
        self.members, self.now = started(), 0
        self.connected, self.checked = set(NAMES), set(NAMES)
        self.away, self.busy = {}, set()
        self.told = dict.fromkeys(NAMES, frozenset(NAMES))

    @rule(name=names, reason=st.sampled_from(["died", "froze"]))
    def drop(self, name, reason):
        assert self.members.drop(name, reason) == ("still lost" if name in self.away else "lost")
        self.away.setdefault(name, reason)
        for group in (self.connected, self.checked, self.busy):
            group.discard(name)

    @rule(name=names)
    def enrol_and_connect(self, name):
        self.now += 1
        is_in = bool(self.members.enrol(name, self.now)) and self.members.connect(name)
        assert is_in == (name not in self.connected)
        self.connected.add(name)

    @precondition(lambda self: self.connected - self.checked)
    @rule()
    def admit(self):
        self.checked.add(name := min(self.connected - self.checked))
        assert self.members.admit(name) is RETURNED

    @rule(name=names)
    def straggle_or_catch_up(self, name):
        if name not in self.away:
            (self.members.catch_up if name in self.busy else self.members.miss_deadline)(name)
            self.busy ^= {name}

    @rule()
    def barrier(self):
        back = self.members.readmit()
        assert set(back) == self.checked & self.away.keys()
        self.away = {name: why for name, why in self.away.items() if name not in back}
        alive, told = frozenset(self.members.alive()), take_uninformed(self.members)
        self.told |= dict.fromkeys(told, alive)
        assert set(back) <= set(told) and not self.busy & set(told)
        assert all(self.told[name] == alive for name in alive - self.busy)

    @invariant()
    def each_node_is_in_the_state_that_its_history_gives(self):
        assert self.members.lost == self.away
        assert self.members.alive() == [name for name in NAMES if name not in self.away]
        assert set(self.members.having(STRAGGLING)) == self.busy


TestAnyHistory = AnyHistory.TestCase
TestAnyHistory.settings = settings(max_examples=60, stateful_step_count=40)


def answer_to(code, /, **hello):
    """The reason for which a node with this introduction is refused, and the membership after."""

    class Node:
        def opened(self, connection):
            facts = {"host": "", "pid": 1, "cores": 1, "cpu": "", "has_data": False}
            connection.send(
                control.Hello(
                    **{
                        "version": build(),
                        "code": {},
                        "process": "p",
                        "is_packed": False,
                        "open_files": 1024,
                    }
                    | facts
                    | hello
                )
            )

        def received(self, connection, message, size):
            refusals.append(message.refusal)

        def closed(self, connection, reason):
            pass

    async def introduce():
        world, nodes = World(), expect_nodes(["edge-0"], code, lambda event: None, ["edge-0"])
        port = (await MemoryNetwork(world, "coordinator").listen(None, nodes)).port
        await MemoryNetwork(world, nodes.assign("")).dial("coordinator", Address("", port), Node())
        await asyncio.sleep(1)
        return "".join(refusals), nodes.membership.status("edge-0")

    refusals = []
    return on_fake_clock(introduce())


def test_another_fedrig_or_other_code_is_refused_with_the_reason():
    code = {"model": FrozenFile.read_code(Path(write("m.py", "build = 1")))}
    assert answer_to(code, code={"model": code["model"].sha256}) == ("", ACTIVE)
    assert answer_to({}, version="0.0.1+abc") == (
        f"it has fedrig 0.0.1+abc, and the coordinator has {build()}. {SAME_VERSION}",
        EXPECTED,
    )
    for theirs in ({}, {"model": "another hash"}):
        refusal, status = answer_to(code, code=theirs)
        assert "m.py, given as --model m.py:NAME" in refusal and status is EXPECTED


def test_a_class_keeps_a_lost_place_for_its_ticket_and_gives_a_latecomer_a_vacant_one():
    members = Membership(["cloud", "edge-0", "edge-1", "edge-2"], ["edge-0", "edge-1", "edge-2"])
    members.has_lobby = True

    def join(wanted, ticket):
        if name := members.enrol(wanted, 0, ticket):
            members.connect(name), members.admit(name)
        return name

    assert (join("", "first"), members.drop("edge-0", "asleep")) == ("edge-0", "left")
    assert (join("", "second"), join("edge-0", "first")) == ("edge-1", "edge-0")
    members.vacate("edge-2"), members.start()
    assert join("edge-0", "first") is None  # its old connection is not known to be dead yet
    members.drop("edge-0", "asleep")
    assert members.losses() == {"edge-0": "asleep"}
    assert (join("edge-7", ""), join("", "later")) == ("edge-2", None)
    assert join("", "first") == "edge-0"  # started again, under the same name
    assert members.readmit() == ["edge-0", "edge-2"] and not members.vacant | members.lost.keys()

    owners, members = members.owners(), Membership(members.names, list(members.by_hand))
    members.remember(owners)
    assert (join("", "stranger"), join("", "second")) == ("edge-2", "edge-1")
    members.vacate("edge-0")
    assert members.never_taken() == set()
