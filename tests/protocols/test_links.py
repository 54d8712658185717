from math import inf

import pytest
from memory import play
from shell import write

from fedrig.protocols.config.schema import Links
from fedrig.protocols.emulation.links import Interfaces, LinkProfile, link_between


def test_an_edges_way_to_the_cloud_is_its_first_hop_and_then_the_wide_area():
    up = link_between(Links(profile="4g"), "edge", "cloud")
    down = link_between(Links(profile="4g", cloud={"delay_ms": 0, "mbps": 8}), "cloud", "edge")
    assert (up.delay, up.send_rate, up.receive_rate) == pytest.approx((0.05655, 1.7e6, 6.25e6))
    assert (down.delay, down.send_rate, down.receive_rate) == pytest.approx((0.02655, 1e6, 1e6))
    assert not link_between(Links(cloud={"mbps": 8}), "edge", "fog").is_shaped


def test_links_share_an_interface_and_receiving_overlaps_sending():
    link, ours = LinkProfile("cloud", 0, 0, 100, 100), Interfaces()
    assert [ours.send(link, 1.0, 200), ours.send(link, 1.0, 200)] == [1, 3]
    assert ours.send(LinkProfile("fog_fog", 0, 0, inf, inf), 1.0, 200) == 1
    assert [ours.receive(link, 1.0, 3.0, 200), ours.receive(link, 1.0, 3.0, 200)] == [3, 5]


def test_delays_overlap_so_a_round_costs_one_trip_each_way_on_both_clocks():
    played = play(edges=8, rounds=3, devices="none", **{"links.cloud.delay_ms": 500})
    assert played.run.rounds.seconds[1] == pytest.approx(1.0, abs=1e-4)
    assert played.run.rounds.modelled_seconds[1] == pytest.approx(1.0, abs=0.05)


def test_the_clouds_bandwidth_is_shared_among_its_edges():
    played = play(rounds=3, devices="none", **{"links.cloud.down_mbps": 0.001})
    sent = played.run.meters.query("node == 'cloud' and round == 2").bytes_sent.sum()
    assert played.run.rounds.seconds[1] == pytest.approx(sent * 8 / 1000, 1e-4)
    assert played.run.rounds.modelled_seconds[1] == pytest.approx(sent * 8 / 1000, 0.01)


@pytest.mark.parametrize("topology", ["star", "mesh", "fog"])
def test_links_change_no_bit_and_counted_bytes_are_those_written(topology):
    plain, shaped = (play(topology=topology, rounds=3, links=links) for links in ("none", "4g"))
    assert shaped.result["weights_sha256"] == plain.result["weights_sha256"]
    assert shaped.seconds > plain.seconds + 0.05
    written = [data for ends, data in shaped.world.written.items() if "coordinator" not in ends]
    assert shaped.result["bytes"]["total"] == sum(map(len, written))
    assert shaped.run.meters.bytes_received.sum() == shaped.result["bytes"]["total"]


def test_jitter_varies_the_delay_within_its_bounds():
    leg = {"delay_ms": 100, "jitter_ms": 20}
    seconds = play(edges=1, rounds=20, links={"cloud": leg}).run.rounds.seconds[:-1]
    assert 0.16 <= seconds.min() < 0.19 and 0.21 < seconds.max() <= 0.24


def test_a_program_that_uses_a_link_it_did_not_declare_is_told_so():
    from fedrig import BadInput

    text = "from dataclasses import replace\nfrom fedrig.protocols.topologies.star import STAR\n"
    write("t.py", text + "CUT = replace(STAR, links=lambda settings, names: [])")
    with pytest.raises(BadInput, match="no link between cloud and edge-0"):
        play(topology="t.py:CUT")
