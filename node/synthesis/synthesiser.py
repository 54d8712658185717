"""Making rows: train a GAN on real ones, stop when it is closest to them, and sample."""

from itertools import islice

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.split import row_hashes
from fedrig.datasets.synthetic.counts import Counts
from fedrig.datasets.synthetic.ruled import RuledTransform
from fedrig.datasets.synthetic.transform import TableTransform
from fedrig.datasets.tabular.table import Rows
from fedrig.errors import BadInput
from fedrig.node.engine import tf_setup
from fedrig.node.engine.gan import STEPS, Gan
from fedrig.protocols.arrays import Floats
from fedrig.protocols.rng import keyed

USUAL_STEPS = 3000
PATIENCE = 4  # judgings without gain before training stops
MANY_ROWS = 2000  # from here on there is more to learn, so both are doubled
MOST_COPIES = 0.5  # of the draws; beyond it, the table has too few possible rows to avoid them
SPARE_ROWS = 16_384
MOST_DRAWS = 100
JUDGED_CLASSES = 8  # the largest ones


class Synthesiser:
    """A GAN for one set of real rows. It compiles when it is made, and trains in `make`."""

    def __init__(self, latent: TableTransform | RuledTransform, classes: int, real: Rows) -> None:
        self._real, self._latent = real, latent
        self.gan = Gan(self._latent.blocks, classes, len(real))
        self.is_compiled = self.gan.is_compiled
        self.kept_copies = False
        self.steps = 0  # behind the generator that was kept

    def make(self, counts: Counts, most_steps: int | None, random: np.random.Generator) -> Rows:
        """Trains the GAN, and returns so many rows of each class."""
        points, labels = self._latent.encoded(random), self._real.labels
        sizes = np.bincount(labels)
        judged = [
            c for c in np.argsort(-sizes, kind="stable")[:JUDGED_CLASSES].tolist() if sizes[c]
        ]
        wanted = {label: _moments(points[labels == label]) for label in judged}
        best, least, stalled = np.zeros(0, np.float32), np.inf, 0
        times = 2 if len(labels) >= MANY_ROWS else 1
        most_steps = most_steps or times * USUAL_STEPS
        generators = self.gan.generators(points, labels, random)
        for index, generator in enumerate(islice(generators, max(1, most_steps // STEPS)), 1):
            same_draws = np.random.default_rng(0)
            error = sum(
                np.abs(
                    self._moments_of(self.gan.sample(generator, label, 1, same_draws)) - real
                ).mean()
                for label, real in wanted.items()
            )
            if error < least or not len(best):
                best, least, stalled, self.steps = generator, error, 0, index * STEPS
            elif (stalled := stalled + 1) == times * PATIENCE:
                break
        parts = [self._real.values[:0]]
        for label in np.flatnonzero(counts).tolist():
            parts.append(self._new_rows(best, label, counts[label], random))
        return Rows(
            np.concatenate(parts), np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        )

    def _new_rows(
        self, generator: Floats, label: int, count: int, random: np.random.Generator
    ) -> NDArray[np.float64]:
        """An exact copy of a real row gives way to the most alike of some further draws.

        Any new draw at all would take rows away from the table's commonest cases.
        """
        real = row_hashes(self._real.values)

        def drawn(count: int) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
            parts: list[NDArray[np.float64]] = []
            while sum(map(len, parts)) < count:  # rows that break a rule are left out
                if len(parts) == MOST_DRAWS:
                    raise BadInput(
                        "Hardly any made row keeps the rules that hold in all the real ones. Give "
                        "more rows, or leave out with --drop the columns that follow from others."
                    )
                points = self.gan.sample(generator, label, count, random)
                parts.append(self._latent.decoded(points, label, random))
            rows = np.concatenate(parts)
            return rows, np.isin(row_hashes(rows), real)

        rows, is_copy = drawn(count)
        if is_copy.mean() > MOST_COPIES:
            self.kept_copies = True
        elif len(copies := np.flatnonzero(is_copy[:count])):
            spare, is_spare_copy = drawn(SPARE_ROWS)
            spare = spare[~is_spare_copy]
            known = np.nan_to_num(spare, nan=0.0)
            centre, scale = known.mean(axis=0), known.std(axis=0) + 1e-12
            theirs = (known - centre) / scale
            for some in np.array_split(copies, 1 + len(copies) // 512):
                ours = (np.nan_to_num(rows[some], nan=0.0) - centre) / scale
                rows[some] = spare[
                    (np.square(theirs).sum(axis=1) - 2 * ours @ theirs.T).argmin(axis=1)
                ]
        return rows[:count]

    def _moments_of(self, made: NDArray[np.float32]) -> NDArray[np.float32]:
        blocks = self._latent.blocks
        for block in np.unique(blocks[blocks >= 0]):
            odds = made[:, blocks == block]
            made[:, blocks == block] = odds == odds.max(axis=1, keepdims=True)
        return _moments(made)


def _moments(points: NDArray[np.float32]) -> NDArray[np.float32]:
    """Covariances, which are what is left to the generator once each column is set right."""
    centred = points - points.mean(axis=0)
    return np.asarray(centred.T @ centred / len(points))


def synthesise(
    latent: RuledTransform, real: Rows, counts: Counts, most_steps: int | None, seed: int
) -> tuple[Rows, int]:
    """For `fedrig synth`: the rows, and the steps behind them."""
    tf_setup.use_threads(1)
    synthesiser = Synthesiser(latent, len(counts), real)
    return synthesiser.make(counts, most_steps, keyed(seed, "gan")), synthesiser.steps
