"""Partitioning a table among edges: by site, evenly (IID), or with Dirichlet-skewed classes."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.split import Indices, Split, positions
from fedrig.datasets.tabular.table import Rows, Table
from fedrig.errors import BadInput


@dataclass(frozen=True)
class Shard:
    """One edge's rows, as positions in the table."""

    train: Indices
    test: Indices
    site: str | None


def partition_rows(
    table: Table,
    split: Split,
    edges: int,
    partition: str,
    alpha: float,
    random: np.random.Generator,
) -> list[Shard]:
    """One shard for each edge.

    Test rows are divided by the same rule as training rows, so each edge is tested on its own kind
    of row.
    """
    # The rows of a group stay on one edge, as a patient's stay in one hospital.
    units = table.groups.codes.astype(np.intp) if table.groups else np.arange(len(table.rows))
    if edges > (count := len(np.unique(units[split.train]))):
        what = f'groups in "{table.groups.column}"' if table.groups else "rows"
        raise BadInput(
            f"{table.name} has {count} {what} for training, too few for {edges} edges. "
            f"Use at most {count} edges."
        )
    labels = table.rows.labels.astype(np.intp)
    sites: list[str | None] = [None] * edges
    if partition == "site":
        if table.sites is None:
            raise BadInput(
                f"To partition {table.name} by site, name the sites' column with --site."
            )
        strata = table.sites.codes.astype(np.intp)
        shares = _site_shares(np.bincount(strata[split.train], minlength=strata.max() + 1), edges)
        names = table.sites.names
        sites = [" + ".join(names[site] for site in np.flatnonzero(held)) for held in shares.T]
    elif partition == "dirichlet":
        strata = labels
        shares = random.dirichlet(np.full(edges, alpha), len(table.schema.classes))
    else:
        strata, shares = np.zeros_like(labels), np.full((1, edges), 1 / edges)

    def owners(rows: Indices) -> Indices:
        place = positions(units[rows], strata[rows], random)
        owner = np.empty(len(rows), np.intp)
        for stratum, members in enumerate(_by_owner(strata[rows], len(shares))):
            takers = np.flatnonzero(shares[stratum])
            bounds = np.cumsum(shares[stratum, takers])[:-1]
            owner[members] = takers[np.searchsorted(bounds, place[members], side="right")]
        if partition == "site":
            return owner
        _, first, unit = np.unique(units[rows], return_index=True, return_inverse=True)
        return owner[first][unit]

    train_owner = _leaving_none_empty(owners(split.train), units[split.train], edges)
    trains, tests = _by_owner(train_owner, edges), _by_owner(owners(split.test), edges)
    return [
        Shard(split.train[train], split.test[test], site)
        for train, test, site in zip(trains, tests, sites, strict=True)
    ]


def _by_owner(owner: Indices, count: int) -> list[Indices]:
    order = np.argsort(owner, kind="stable")
    return np.split(order, np.cumsum(np.bincount(owner, minlength=count))[:-1])


def _site_shares(sizes: Indices, edges: int) -> NDArray[np.float64]:
    """Sites × edges. With more edges than sites the large are divided; with fewer, some share."""
    shares = np.zeros((len(sizes), edges))
    if edges < len(sizes):
        for site in np.argsort(-sizes, kind="stable"):
            shares[site, np.argmin((sizes + 1) @ shares)] = 1
        return shares
    parts = np.ones(len(sizes), np.intp)
    for _ in range(edges - len(sizes)):
        parts[np.argmax(sizes / (parts + 1))] += 1
    site_of_edge = np.repeat(np.arange(len(sizes)), parts)
    shares[site_of_edge, np.arange(edges)] = 1 / parts[site_of_edge]
    return shares


def _leaving_none_empty(owner: Indices, units: Indices, edges: int) -> Indices:
    """An edge that drew nothing takes one unit from the edge that has most."""
    for empty in np.flatnonzero(np.bincount(owner, minlength=edges) == 0):
        holders = np.unique(units * edges + owner) % edges
        richest = owner == np.bincount(holders).argmax()
        owner[richest & (units == units[richest][-1])] = empty
    return owner


def flipped(rows: Rows, classes: int) -> Rows:
    """The rows with every label moved on to the next class, as a badly labelled edge has them."""
    return replace(rows, labels=(rows.labels + 1) % classes)
