"""Holding a run back until the edges that keep their own rows have tables that fit together.

Who joined first decides nothing. A site is turned away if it departs from what the coordinator has
declared, or from a majority of all the sites that are expected. Where there is no such majority,
as between two sites, nobody knows who is wrong: all are told, and wait until one of them leaves and
comes back mended.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from pydantic import ValidationError

from fedrig.coordinator.membership.connections import NodeConnections
from fedrig.coordinator.privacy.budget import PrivacyBudget
from fedrig.coordinator.privacy.own_tables import surveyed_table, with_names
from fedrig.coordinator.privacy.wording import shown_epsilon
from fedrig.coordinator.results.files import StoredFile
from fedrig.coordinator.setup.common_table import common_table, side_by_side
from fedrig.coordinator.setup.differences import Difference, between, from_declared
from fedrig.datasets.tabular.profile import SiteProfile
from fedrig.datasets.tabular.spelling import folded
from fedrig.datasets.tabular.table import Table
from fedrig.errors import BadInput
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.events.run import Note, TablesCompared
from fedrig.protocols.events.stream import EventSink
from fedrig.protocols.messages.control import Compared, Describe, Described, Hello

PROFILES_FILE = "profiles.json"
DECLARED = "the coordinator's schema"
MOST_COMPARED = 50  # under privacy, the sites that each is set against
MOST_DIFFERENCES = 10  # that are spelled out
Conflicts = dict[str, list[Difference]]  # one site's, by the other site


class SiteProfiles(StoredFile):
    """What `profiles.json` holds."""

    sites: dict[str, SiteProfile]  # by edge

    @classmethod
    def in_folder(cls, folder: Path) -> dict[str, SiteProfile]:
        """None for a run with no own tables, or from the first release."""
        return cls.read(folder / PROFILES_FILE).sites if (folder / PROFILES_FILE).exists() else {}


class SchemaAgreement:
    """Adds itself to the admission of edges that are started by hand.

    `has_data` says whether they must bring rows of their own. If it is None, the first one decides.
    A run that is resumed has the profiles of `before`, and takes back those very tables only.
    """

    def __init__(
        self,
        nodes: NodeConnections,
        settings: Experiment,
        has_data: bool | None,
        emit: EventSink,
        before: Mapping[str, SiteProfile] | None = None,
    ) -> None:
        self._nodes, self._settings, self._has_data, self._emit = nodes, settings, has_data, emit
        self._by_hand = nodes.membership.by_hand
        self._before, self._profiles = before or {}, dict[str, SiteProfile]()
        self._conflicts: dict[str, Conflicts] = {}
        nodes.admission.checks.append(self._check)
        nodes.admission.last_calls.append(self._vote_among_those_present)
        nodes.admission.conditions.append(lambda: not any(self._among(nodes.hellos).values()))

    @property
    def _have_own_tables(self) -> bool:
        return any(hello.has_data for hello in self._nodes.hellos.values())

    def record(self, folder: Path) -> None:
        """Writes the sites' profiles, if there are any, for a resumed run to check them by."""
        if self._have_own_tables:
            SiteProfiles(format=SiteProfiles.FORMAT, sites=self._profiles).write(
                folder / PROFILES_FILE
            )

    async def table(self, budget: PrivacyBudget | None = None) -> Table | None:
        """The agreed columns and classes, with no rows. None if the edges brought no table."""
        if not self._have_own_tables:
            return None
        sites = {name: self._profiles[name] for name in self._by_hand}
        if budget:
            sites = await with_names(sites, self._settings, budget)
            self._check_names(sites, budget)
            return surveyed_table(sites, self._settings, budget)
        self._emit(TablesCompared(side_by_side(sites), [], is_waiting=False))
        return common_table(sites, self._settings)

    def _check_names(self, sites: Mapping[str, SiteProfile], budget: PrivacyBudget) -> None:
        """Under privacy, other codes show only in the surveys, which cannot be made again. So they
        end the run. A site is told of the columns in which it differs from most others."""
        conflicts, some = dict[str, Conflicts](), list(sites)[:MOST_COMPARED]
        for name, site in sites.items():
            found = {o: between(site, sites[o], self._settings) for o in some if o != name}
            times = Counter(each.column for own in found.values() for each in own)
            odd = {column for column, count in times.items() if 2 * count > len(found)}
            if odd:
                conflicts[name] = {
                    o: [d for d in own if d.column in odd] for o, own in found.items()
                }
        if conflicts:
            self._tell(conflicts, is_waiting=False)
            spent = budget.surveyor.findings.spent.epsilon(self._settings.delta)
            text = f"Finding that out has spent an ε of {shown_epsilon(spent)} at each site."
            raise BadInput(f"The sites' tables differ. Mend them, and start a new run. {text}")

    async def _check(self, name: str, hello: Hello) -> str | None:
        """Why this node's table, or its lack of one, does not fit."""
        if name not in self._by_hand:
            return None
        if hello.demands and (shortfall := self._settings.falls_short_of(hello.demands)):
            return f"it demands {shortfall}"
        if not hello.has_data or self._other_kind(hello):
            return self._other_kind(hello)
        order = Describe(settings=self._settings.model_dump_json())
        described = await self._nodes.ask_joining(name, order, Described)
        try:
            profile = SiteProfile.model_validate_json(described.profile)
        except ValidationError:
            return "its table's profile is malformed"
        if reason := self._other_kind(hello):  # another may have joined meanwhile
            return reason
        has_started = self._nodes.membership.has_started
        if (
            known := (self._profiles if has_started else self._before).get(name)
        ) and not known.is_of_same_rows(profile):
            if bool(known.test_digest) != bool(profile.test_digest):  # only privacy sets one
                return (
                    f"the run in --init {'had' if known.test_digest else 'had no'} privacy, which "
                    f"changes how {name} picks its test rows, so its model may have trained on "
                    "them. Set privacy as it was then, or leave --init out"
                )
            return (
                f"its table is not the one that {name} had. Give the same table and settings, "
                "and the --name that it had"
            )
        if has_started:
            return None
        for key in ("rename", "labels", "factors") if not self._profiles else ():
            if getattr(self._settings, key):
                self._emit(
                    Note(f"{key} does nothing here. Give it to `fedrig node`, at each site.")
                )
        self._profiles[name] = profile
        if departures := from_declared(profile, self._settings):
            return self._tell({name: {DECLARED: departures}}, is_waiting=False)[name]
        return self._compare(name)

    def _other_kind(self, hello: Hello) -> str | None:
        hellos = self._nodes.hellos
        expected = next(
            (hellos[name].has_data for name in self._by_hand if name in hellos), self._has_data
        )
        if expected in (None, hello.has_data):
            return None
        if expected:
            return "this run needs each edge's own table; add --data"
        return "this run hands out its own rows; leave --data out"

    def _among(self, names: Collection[str]) -> dict[str, Conflicts]:
        return {
            name: {
                other: found
                for other, found in self._conflicts[name].items()
                if found and other in names
            }
            for name in self._by_hand
            if name in names and name in self._conflicts
        }

    def _compare(self, newcomer: str) -> str | None:
        """Compares a site with those that are in. Returns why it is turned away, if it is."""
        present = [name for name in self._by_hand if name in self._nodes.hellos]
        profiles, self._conflicts[newcomer] = self._profiles, {}
        for other in present:
            for a, b in ((newcomer, other), (other, newcomer)):
                self._conflicts[a][b] = between(profiles[a], profiles[b], self._settings)
        conflicts = self._among([*present, newcomer])
        if reasons := self._outvote(conflicts, len(self._by_hand), spared=newcomer):
            return reasons.get(newcomer)
        if conflicts[newcomer] or len(conflicts) == len(self._by_hand):
            self._tell({name: found for name, found in conflicts.items() if found}, is_waiting=True)
        return None

    def _outvote(
        self, conflicts: Mapping[str, Conflicts], voters: int, spared: str = ""
    ) -> dict[str, str]:
        """Turns away the sites that depart from a majority of so many, and returns why.

        The one that is `spared` is not yet admitted, and is refused by the caller.
        """
        outvoted = {name: found for name, found in conflicts.items() if 2 * len(found) > voters}
        rest = self._among(conflicts.keys() - outvoted.keys())
        if not outvoted or 2 * len(rest) <= voters or any(rest.values()):
            return {}
        against_the_rest = {
            name: {o: found[o] for o in rest if o in found} for name, found in outvoted.items()
        }
        reasons = self._tell(against_the_rest, is_waiting=False)
        for name in reasons.keys() - {spared}:
            self._nodes.turn_away(name, reasons[name])
        return reasons

    def _vote_among_those_present(self) -> None:
        conflicts = self._among(self._nodes.hellos)
        self._outvote(conflicts, len(conflicts))

    def _tell(self, conflicts: Mapping[str, Conflicts], is_waiting: bool) -> dict[str, str]:
        """Shows these sites' differences here and to each of them. Returns each one's in brief."""
        briefs, lines, columns, sites = {}, list[str](), set[str](), list(conflicts)
        for name, by_other in conflicts.items():
            found = _by_difference(by_other)
            own = [
                f'In "{each.column}", {name} has {each.ours}, and {", ".join(others[:4])} '
                f"{'has' if len(others) == 1 else 'have'} {each.theirs}. At {name}, {each.remedy}."
                for each, others in found.items()
            ][:MOST_DIFFERENCES]
            names, others = {each.column for each in found}, [o for o in by_other if o != DECLARED]
            real = sorted({each.column for each in found if each.may_be_real})
            event = TablesCompared(self._table_of([name, *others], names), own, is_waiting, real)
            self._nodes.send([name], Compared(**vars(event)))
            briefs[name] = f"its table differs in {', '.join(sorted(names)):.200}"
            lines, columns, sites = lines + own, columns | names, sites + others
        if conflicts:
            real = sorted(
                {d.column for c in conflicts.values() for d in _by_difference(c) if d.may_be_real}
            )
            table = self._table_of(sites, columns)
            self._emit(TablesCompared(table, lines[: 2 * MOST_DIFFERENCES], is_waiting, real))
        return briefs

    def _table_of(self, sites: Iterable[str], columns: Collection[str]) -> list[list[str]]:
        return side_by_side({name: self._profiles[name] for name in sites}, columns)


def _by_difference(conflicts: Conflicts) -> dict[Difference, list[str]]:
    """One difference for each column, and the sites that the column differs from."""
    first: dict[str, Difference] = {}
    found: dict[Difference, list[str]] = {}
    for other, differences in conflicts.items():
        for each in differences:
            found.setdefault(first.setdefault(folded(each.column), each), []).append(other)
    return found
