"""What `result.json` holds."""

import hashlib
import platform
from collections.abc import Iterable
from typing import Any

import numpy as np

from fedrig.coordinator.analysis.intervals import count_intervals
from fedrig.coordinator.analysis.metrics import Evaluation
from fedrig.coordinator.results import paper_totals
from fedrig.coordinator.results.recorder import Totals
from fedrig.coordinator.rounds.loop import RoundLoop
from fedrig.coordinator.setup.handshake import Handshake
from fedrig.protocols.config.schema import METRICS
from fedrig.protocols.emulation import devices, links
from fedrig.protocols.emulation.readings import (
    COMPUTE,
    IDLE,
    MODELLED,
    PHASES,
    RADIO,
    READINGS,
    SENT,
)
from fedrig.protocols.messages.evaluation import ScoreCounts
from fedrig.protocols.topologies.names import CLOUD, role_of
from fedrig.protocols.version import VERSION

FORMAT = 1
Result = dict[str, Any]


def result_of(
    status: str, handshake: Handshake, round_loop: RoundLoop | None, totals: Totals
) -> Result:
    """`seconds.total` and `seconds.startup` are left for the launcher to fill in."""
    plan, settings = handshake.plan, handshake.plan.settings
    weights = round_loop.weights if round_loop and status == "finished" else None
    chance = [*totals.not_reproducible, *["nodes used several threads"] * (settings.threads > 1)]
    table = sum(totals.readings.values(), np.zeros((len(PHASES), len(READINGS))))
    at_cloud = totals.readings[CLOUD][:, SENT : SENT + 2].sum() if CLOUD in totals.readings else 0
    hosts = _hosts(handshake, totals)
    if (
        len({host["cpu"] for host in hosts}) > 1
        or len({str(p.libraries) for p in handshake.prepared.values()}) > 1
    ):
        chance.append(
            "the hosts differ in CPU or libraries, so it repeats only with the same placement"
        )
    compiled = [answer.compiled for answer in handshake.prepared.values()]
    libraries = next((answer.libraries for answer in handshake.prepared.values()), {})
    watts = {name: devices.device_of(settings, name).busy_watts for name in plan.names}
    spent = {name: readings[:, MODELLED] for name, readings in totals.readings.items()}
    return {
        "format": FORMAT,
        "status": status,
        "rounds": totals.rounds,
        "weights_sha256": None if weights is None else hashlib.sha256(weights.data).hexdigest(),
        "reproducible": not chance,
        "not_reproducible_because": chance,
        "data": plan.table.counts(),
        "data_name": plan.table.name,
        "data_sha256": plan.table.sha256,
        "simulated_data": plan.table.simulated,
        **_scores(handshake, round_loop),
        "spread": totals.spread,
        "seconds": {
            "total": None,
            "startup": None,
            "round_median": round_loop.round_median if round_loop else None,
            "modelled": totals.modelled_seconds,
        },
        "nodes_outnumber_cores": any(len(host["nodes"]) > host["cores"] for host in hosts),
        "links": "emulated" if links.any_shaped(settings.links) else "unshaped",
        "bytes": {"total": int(table[:, SENT].sum()), "cloud": int(at_cloud)},
        "energy": {
            "joules": float(table[:, COMPUTE:].sum()),
            "source": "model" if any(watts.values()) else "none",
            "compute_joules": float(table[:, COMPUTE].sum()),
            "radio_joules": float(table[:, RADIO].sum()),
            "idle_joules": float(table[:, IDLE].sum()),
            "by_role": {
                role: float(
                    sum(
                        r[:, COMPUTE:].sum()
                        for n, r in totals.readings.items()
                        if role_of(n) == role
                    )
                )
                for role in dict.fromkeys(map(role_of, plan.names))
            },
        },
        "augmentation": totals.augmentation,
        "network": handshake.links(plan.names),
        "elections": totals.elections,
        "papers": {
            "gfl": paper_totals.gfl(spent, watts, totals.modelled_seconds),
            "fedhealthfog": paper_totals.fedhealthfog(totals.fog_paper),
        },
        "model": {
            "weights": next((answer.weights for answer in handshake.prepared.values()), None),
            "compiled": False not in compiled,
        },
        "lost": dict(handshake.nodes.lost),
        "notes": plan.notes,
        "versions": {"fedrig": VERSION, "python": platform.python_version(), **libraries},
        "hosts": hosts,
    }


def _scores(handshake: Handshake, round_loop: RoundLoop | None) -> Result:
    plan, classes = handshake.plan, handshake.plan.table.schema.classes
    scored = round_loop.scored if round_loop else {}

    def summary(tallies: Iterable[ScoreCounts | None]) -> dict[str, object] | None:
        merged = Evaluation.merged(tallies, len(classes))
        return merged.summary() if merged else None

    def part(edges: list[str]) -> Result:
        answers = [scored[edge] for edge in edges if edge in scored]
        return {
            "train_rows": sum(
                handshake.summarised[e].rows for e in edges if e in handshake.summarised
            ),
            "global": summary(answer.shared for answer in answers),
            "personalised": summary(answer.personal for answer in answers),
        }

    overall = round_loop.evaluation if round_loop else None
    by_site = {
        site: [e for e in plan.edges if plan.sites[e] == site] for site in plan.sites.values()
    }
    return {
        "test": overall.metrics() if overall else dict.fromkeys(METRICS),
        "test_details": {
            "model": "personalised" if plan.topology.is_local else "global",
            "rows": overall.rows if overall else 0,
            "positive_class": classes[1] if len(classes) == 2 else None,
            "confusion": overall.confusion.astype(int).tolist() if overall else None,
            "intervals": count_intervals(overall.confusion) if overall else None,
            "roc": overall.roc() if overall else None,
        },
        "personalised": part(plan.edges)["personalised"],
        "sites": {site: part(edges) for site, edges in by_site.items()},
        "column_groups": {
            group: part([edge for edge in plan.edges if plan.column_group_of[edge] == column_group])
            for column_group, group in enumerate(plan.table.schema.column_groups)
        },
        "edges": {
            edge: {"site": plan.sites.get(edge), "column_group": plan.column_group_of[edge]}
            | part([edge])
            for edge in plan.edges
        },
    }


def _hosts(handshake: Handshake, totals: Totals) -> list[Result]:
    hosts: dict[str, Result] = {}
    for name in handshake.plan.names:
        if hello := handshake.nodes.hellos.get(name):
            facts: Result = {
                "host": hello.host,
                "cpu": hello.cpu,
                "cores": hello.cores,
                "nodes": [],
            }
            host = hosts.setdefault(hello.host, facts | {"measured_joules": None})
            host["nodes"].append(name)
            if name in totals.host_joules:
                host["measured_joules"] = totals.host_joules[name]
    return list(hosts.values())
