"""Agreeing on classes and categories with sites whose profiles, under privacy, name none."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations

from fedrig.coordinator.privacy.budget import PrivacyBudget
from fedrig.coordinator.setup.common_table import common_table
from fedrig.coordinator.setup.differences import between
from fedrig.datasets.tabular.profile import SiteProfile
from fedrig.datasets.tabular.spelling import Names, in_label_order
from fedrig.datasets.tabular.table import Table, positive_last
from fedrig.errors import BadInput
from fedrig.protocols.config.schema import Experiment

MOST_COMPARED = 50  # sites, each with every other


async def surveyed_table(
    layouts: Mapping[str, SiteProfile], settings: Experiment, budget: PrivacyBudget
) -> Table:
    """As `common_table`. It is made once all sites are in, so that joining twice costs nothing."""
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

    def with_names(edge: str, site: SiteProfile) -> SiteProfile:
        """Each counts as 1: that a site could not name a value says nothing of its lacking it."""
        account, findings, own = budget.account_of(edge), surveyor.findings, Names(site.columns)
        named = dict(site.columns)
        for column, counts in (findings.categories or {}).get(account, {}).items():
            if name := own.find(column):
                is_listed = sum(counts.values()) > 0.9 * findings.patients[account]
                update = {"categories": dict.fromkeys(counts, 1), "is_listed": is_listed}
                named[name] = named[name].model_copy(update=update)
        classes = dict.fromkeys((findings.classes or {}).get(account, {}), 1)
        return site.model_copy(update={"columns": named, "classes": classes, "rows": 1})

    sites = {edge: with_names(edge, site) for edge, site in layouts.items()}
    for one, other in combinations(list(sites)[:MOST_COMPARED], 2):
        if found := between(sites[one], sites[other], settings):
            each = found[0]
            raise BadInput(
                f'In "{each.column}", {one} has {each.ours}, and {other} has {each.theirs}. '
                f"At {one}, {each.remedy}. If the difference is real, add --set "
                f"accept={each.column}."
            )
    table = common_table(sites, settings)
    if not table.schema.classes:
        return replace(table, reported=[sum(surveyor.findings.patients.values())])
    names = in_label_order(table.schema.classes)
    counts = dict(zip(names, surveyor.class_counts(names), strict=True))
    classes = positive_last(counts, settings.positive, settings.conventions)
    schema = table.schema.model_copy(update={"classes": classes})
    return replace(table, schema=schema, reported=[counts[name] for name in classes])
