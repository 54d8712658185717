"""Making rows: train a GAN on real ones, stop when it is closest to them, and sample."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from fedrig.datasets.augmenting import Counts
from fedrig.datasets.latent import Latent
from fedrig.datasets.splitting import row_hashes
from fedrig.datasets.table import Column, Rows
from fedrig.node.engine import process
from fedrig.node.engine.gan import STEPS, Gan
from fedrig.protocols.randomness import keyed
from fedrig.protocols.wire.message import Floats

PATIENCE = 4  # judgings without gain before training stops
# Where more draws than this are copies, so would new real rows be, and to leave them out would
# remove the table's commonest cases.
MOST_COPIES = 0.2
JUDGED_CLASSES = 8  # the largest ones


class Synthesiser:
    """Compiles when it is made, and trains in `make`."""

    def __init__(self, columns: Sequence[Column], classes: int, real: Rows) -> None:
        self._real, self._latent = real, Latent(columns, real.values, real.labels)
        self._gan = Gan(self._latent.blocks, classes, len(real))
        self.is_compiled = self._gan.is_compiled
        self.kept_copies = False
        self.steps = 0  # behind the generator that was kept

    def make(self, counts: Counts, most_steps: int, random: np.random.Generator) -> Rows:
        points, labels = self._latent.encoded(random), self._real.labels
        sizes = np.bincount(labels)
        judged = [
            c for c in np.argsort(-sizes, kind="stable")[:JUDGED_CLASSES].tolist() if sizes[c]
        ]
        wanted = {label: _moments(points[labels == label]) for label in judged}
        best, least, stalled = np.zeros(0, np.float32), np.inf, 0
        generators = self._gan.generators(points, labels, random)
        for index, generator in enumerate(islice(generators, max(1, most_steps // STEPS)), 1):
            same_draws = np.random.default_rng(0)
            error = sum(
                np.abs(
                    self._moments_of(self._gan.sample(generator, label, 1, same_draws)) - real
                ).mean()
                for label, real in wanted.items()
            )
            if error < least or not len(best):
                best, least, stalled, self.steps = generator, error, 0, index * STEPS
            elif (stalled := stalled + 1) == PATIENCE:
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
        """Exact copies of real rows are redrawn, unless the table has few possible rows."""
        found, real = self._real.values[:0], row_hashes(self._real.values)
        while len(found) < count:
            points = self._gan.sample(generator, label, count - len(found), random)
            drawn = self._latent.decoded(points, label, random)
            is_new = ~np.isin(row_hashes(drawn), real)
            self.kept_copies |= (unavoidable := bool(1 - is_new.mean() > MOST_COPIES))
            found = np.concatenate([found, drawn if unavoidable else drawn[is_new]])
        return found[:count]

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
    columns: Sequence[Column], real: Rows, counts: Counts, most_steps: int, seed: int
) -> tuple[Rows, int]:
    """For `fedrig synth`: the rows, and the steps behind them."""
    process.use_threads(1)
    synthesiser = Synthesiser(columns, len(counts), real)
    return synthesiser.make(counts, most_steps, keyed(seed, "gan")), synthesiser.steps
