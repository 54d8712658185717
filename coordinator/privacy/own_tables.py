"""Agreeing on classes and categories with sites whose profiles, under privacy, name none."""

from collections.abc import Mapping
from dataclasses import replace

from fedrig.coordinator.privacy.budget import PrivacyBudget
from fedrig.coordinator.setup.common_table import common_table
from fedrig.datasets.tabular.profile import SiteProfile
from fedrig.datasets.tabular.spelling import Names, in_label_order
from fedrig.datasets.tabular.table import Table, positive_last
from fedrig.protocols.config.schema import Experiment


async def with_names(
    layouts: Mapping[str, SiteProfile], settings: Experiment, budget: PrivacyBudget
) -> dict[str, SiteProfile]:
    """The profiles, with what surveys can name. Those are made once all sites are in, so that
    joining twice costs nothing."""
    surveyor, first = budget.surveyor, next(iter(layouts.values()))
    await surveyor.count_patients()
    if first.form.task == "classification":
        await surveyor.count_classes(first.target, settings.classes)
    columns = list[str]()
    for site in layouts.values():
        known = Names(columns)
        columns += [
            n for n, c in site.columns.items() if c.kind == "category" and not known.find(n)
        ]
    await surveyor.find_categories(columns)

    def named_at(edge: str, site: SiteProfile) -> SiteProfile:
        """Each counts as 1: that a site could not name a value says nothing of its lacking it."""
        account, findings, own = budget.account_of(edge), surveyor.findings, Names(site.columns)
        named = dict(site.columns)
        for column, counts in (findings.categories or {}).get(account, {}).items():
            if name := own.find(column):
                is_listed = sum(counts.values()) > 0.9 * findings.patients[account]
                update = {"categories": dict.fromkeys(counts, 1), "is_listed": is_listed}
                named[name] = named[name].model_copy(update=update)
        guessed = findings.guessed.get(account, ())
        classes = {
            name: 1 for name in (findings.classes or {}).get(account, {}) if name not in guessed
        }
        return site.model_copy(update={"columns": named, "classes": classes, "rows": 1})

    return {edge: named_at(edge, site) for edge, site in layouts.items()}


def surveyed_table(
    sites: Mapping[str, SiteProfile], settings: Experiment, budget: PrivacyBudget
) -> Table:
    """As `common_table`, for such profiles, with the surveys' counts."""
    surveyor = budget.surveyor
    every = {name: 1 for own in (surveyor.findings.classes or {}).values() for name in own}
    sites = {edge: site.model_copy(update={"classes": every}) for edge, site in sites.items()}
    table = common_table(sites, settings)
    if not table.schema.classes:
        return replace(table, reported=[sum(surveyor.findings.patients.values())])
    names = in_label_order(table.schema.classes)
    counts = dict(zip(names, surveyor.class_counts(names), strict=True))
    classes = positive_last(counts, settings.positive, settings.conventions)
    schema = table.schema.model_copy(update={"classes": classes})
    return replace(table, schema=schema, reported=[counts[name] for name in classes])
