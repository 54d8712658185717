import time

import numpy as np
import pytest
from memory import on_fake_clock, play

from fedrig import BadInput
from fedrig.node.metering.cpu import CpuClock, LoopTime, SharedCpuClock
from fedrig.node.metering.meter import Meter
from fedrig.node.metering.rapl import Rapl
from fedrig.protocols.emulation.profiles import Device
from fedrig.protocols.emulation.readings import (
    COMPUTE,
    EXCHANGE,
    MODELLED,
    PHASES,
    TRAINING,
    WAITING,
)


def test_edges_in_one_process_are_each_charged_their_own_cpu_time(monkeypatch):
    used = {"loop": 0, "others": 0}
    monkeypatch.setattr(time, "thread_time_ns", lambda: used["loop"])
    monkeypatch.setattr(time, "process_time_ns", lambda: sum(used.values()))
    loop = LoopTime()
    one, two = SharedCpuClock(loop), SharedCpuClock(loop)
    one.claim()
    used["loop"] += 1
    with one.computing():
        two.claim()  # its socket is served while the worker trains for the other
        used["loop"] += 20
        used["others"] += 300
    used["loop"] += 4000
    assert (one.nanoseconds(), two.nanoseconds()) == (4301, 20)


def test_the_modelled_clock_and_joules_follow_cpu_time_and_the_device(monkeypatch):
    cpu = iter([0, 0, 2e9, 2.5e9, 2.5e9])
    monkeypatch.setattr(time, "process_time_ns", lambda: next(cpu))

    async def metered():
        radio = {"send_nj_per_bit": 100, "receive_nj_per_bit": 50}
        meter = Meter(Device(idle_watts=2, busy_watts=5, slowdown=3, **radio), CpuClock())
        meter.enter(TRAINING)  # 2 s of CPU
        meter.enter(WAITING)  # 0.5 s of CPU, which is the sockets'
        meter.enter(EXCHANGE)
        meter.advance(10, WAITING)
        meter.advance(4, WAITING)  # the clock never goes back
        meter.count(sent=1_000_000, received=500_000)
        return meter.readings(), meter.clock

    table, clock = on_fake_clock(metered())
    phases = [TRAINING, EXCHANGE, WAITING]
    assert clock == 10 and table[phases, MODELLED].tolist() == [6, 1.5, 2.5]
    assert table[:, COMPUTE:].sum(0) == pytest.approx([7.5 * 5, 0.8 + 0.2, 2.5 * 2])


@pytest.mark.parametrize("topology", ["star", "mesh", "fog"])
def test_every_nodes_phases_fill_the_round_and_add_up_to_the_result(topology):
    played = play(topology=topology, rounds=3, links="wifi")
    meters, rounds = played.run.meters.query("round > 0"), played.run.rounds.set_index("round")
    assert set(meters.phase) == set(PHASES) - {"augmentation"} and (meters.memory_bytes > 1e7).all()
    needed = meters.query("node != 'cloud'") if topology == "mesh" else meters
    filled = needed.groupby(["round", "node"]).modelled_seconds.sum()
    assert np.allclose(filled, rounds.modelled_seconds[filled.index.get_level_values(0)], atol=1e-6)
    assert meters.joules.sum() == pytest.approx(played.result["energy"]["joules"])
    assert rounds.modelled_seconds.sum() == pytest.approx(played.result["seconds"]["modelled"])


def test_a_stars_round_takes_its_slowest_edge_and_then_the_cloud_and_the_others_wait():
    cpu = {("edge-0", "train"): 1, ("edge-1", "train"): 3, ("cloud", "aggregate"): 0.5}

    async def computing(world, name, work, round):
        world.use_cpu(cpu.get((name, work), 0))

    edge, cloud = (
        {"idle_watts": 1, "busy_watts": 4, "slowdown": 2},
        {"idle_watts": 10, "busy_watts": 30},
    )
    devices = {"edge": edge, "cloud": cloud}
    played = play(computing, clock="measured", edges=2, rounds=2, devices=devices)
    # The edges take 2 and 6 s, and the cloud 0.5 s after the later: 6.5 s in all.
    assert played.run.rounds.modelled_seconds.tolist() == pytest.approx([6.5, 6.5], abs=1e-3)
    first = played.run.meters.query("round == 1 and modelled_seconds > 0.01")
    assert first.set_index(["node", "phase"]).modelled_seconds.to_dict() == pytest.approx(
        {
            ("cloud", "waiting"): 6,
            ("cloud", "aggregation"): 0.5,
            ("edge-0", "training"): 2,
            ("edge-0", "waiting"): 4.5,
            ("edge-1", "training"): 6,
            ("edge-1", "waiting"): 0.5,
        },
        abs=1e-3,
    )
    joules = (6 * 10 + 0.5 * 30) + (2 * 4 + 4.5) + (6 * 4 + 0.5)
    assert played.run.rounds.joules[0] == pytest.approx(joules, abs=0.01)


def test_devices_are_chosen_by_role_or_by_node():
    flat = {"idle_watts": 7, "busy_watts": 7}
    played = play(rounds=2, devices={"edge": "none", "cloud": "none", "edge-2": flat})
    joules = played.run.meters.groupby("node").joules.sum()
    assert joules["edge-2"] == pytest.approx(7 * played.result["seconds"]["modelled"], 1e-4)
    assert joules.drop("edge-2").sum() == 0
    assert play(rounds=1, devices="none").result["energy"]["source"] == "none"
    with pytest.raises(BadInput, match='Did you mean "jetson-nano"'):
        play(devices="jetson")


def test_rapl_counts_each_package_once_and_through_a_wrap(tmp_path):
    def set_zones(**values):
        for zone, name in {"0": "package-0", "0:0": "core", "0:1": "dram", "1": "psys"}.items():
            (folder := tmp_path / f"intel-rapl:{zone}").mkdir(exist_ok=True)
            (folder / "name").write_text(f"{name}\n")
            (folder / "max_energy_range_uj").write_text("10000000\n")
            (folder / "energy_uj").write_text(f"{values[name.partition('-')[0]]}\n")

    assert Rapl(tmp_path).read() is None
    set_zones(package=9_000_000, core=0, dram=0, psys=0)
    rapl = Rapl(tmp_path)
    set_zones(package=2_000_000, core=1_000_000, dram=500_000, psys=8_000_000)
    assert rapl.read() == 3.5


def test_counters_are_read_once_per_host_and_never_added_to_modelled_joules(monkeypatch):
    monkeypatch.setattr(Rapl, "read", lambda self: 1e6)
    result = play(rounds=2).result
    assert [host["measured_joules"] for host in result["hosts"]] == [1e6]
    assert result["energy"]["joules"] < 1e3
