"""The parts of a run's result that are about time, energy and the machines."""

from collections.abc import Mapping

from fedrig.coordinator.plan import Plan
from fedrig.coordinator.results.result import (
    Energy,
    HostFacts,
    Staleness,
)
from fedrig.coordinator.results.totals import Totals
from fedrig.coordinator.setup.handshake import Handshake
from fedrig.protocols.config.schema import PIPELINE_KEYS
from fedrig.protocols.emulation.devices import device_of
from fedrig.protocols.emulation.readings import total
from fedrig.protocols.topologies.names import role_of

_CALLED_IN_ROUNDS = ("strategy", "topology", *PIPELINE_KEYS)


def uncounted_seconds(plan: Plan, totals: Totals) -> float | None:
    """The CPU time beyond what was counted, if the user's code is its likely cause.

    A busy machine and cold caches can double the CPU time of small rounds, but do no more.
    """
    settings = plan.settings
    if not settings.is_clock_modelled or settings.files.keys().isdisjoint(_CALLED_IN_ROUNDS):
        return None
    cpu = total(*totals.readings.values()).cpu_seconds
    is_most = cpu > 4 * totals.counted_seconds and cpu > 0.5
    return cpu - totals.counted_seconds if is_most else None


def staleness_of(counts: Mapping[int, int]) -> Staleness | None:
    """From how many updates were taken at each staleness. None if the run is not asynchronous."""
    if not counts:
        return None
    mean = sum(steps * count for steps, count in counts.items()) / sum(counts.values())
    return Staleness(mean=mean, most=max(counts), counts=dict(sorted(counts.items())))


def energy_of(plan: Plan, totals: Totals) -> Energy:
    """The modelled joules, by kind and by role."""
    spent, by_role = total(*totals.readings.values()), dict.fromkeys(map(role_of, plan.names), 0.0)
    for name, table in totals.readings.items():
        by_role[role_of(name)] += total(table).joules
    is_modelled = any(device_of(plan.settings, name).busy_watts for name in plan.names)
    return Energy(
        joules=spent.joules,
        source="model" if is_modelled else "none",
        compute_joules=spent.compute_joules,
        radio_joules=spent.radio_joules,
        idle_joules=spent.idle_joules,
        by_role={str(role): joules for role, joules in by_role.items()},
    )


def hosts_of(handshake: Handshake, totals: Totals) -> list[HostFacts]:
    """The machines that the nodes ran on."""
    hosts: dict[str, HostFacts] = {}
    for name in filter(handshake.nodes.hellos.__contains__, handshake.plan.names):
        hello = handshake.nodes.hellos[name]
        facts = HostFacts(
            host=hello.host, cpu=hello.cpu, cores=hello.cores, nodes=[], measured_joules=None
        )
        host = hosts.setdefault(hello.host, facts)
        host.nodes.append(name)
        host.measured_joules = totals.host_joules.get(name, host.measured_joules)
    return list(hosts.values())
