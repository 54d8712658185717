"""Which patients are in which private step. Importing this does not load TensorFlow.

The accountant assumes that each patient is in each step by a coin toss of their own. So a step has
no fixed size, and may be empty. A compiled loop needs fixed shapes, so a step's patients are laid
out in *chunks* of one width, as many as it takes. No patient is ever left out to make them fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedrig.protocols.arrays import Ints, aligned_empty

PADDING = -1


@dataclass(frozen=True)
class PatientRows:
    """The rows of each patient: those of patient p are `rows[starts[p]:][:sizes[p]]`."""

    rows: NDArray[np.intp]
    starts: NDArray[np.intp]
    sizes: NDArray[np.intp]

    @classmethod
    def of(cls, patients: NDArray[np.intp] | None, count: int) -> Self:
        """From a number for each of `count` rows. A row that has none is a patient of its own."""
        known = np.zeros(0, np.intp) if patients is None else patients
        sizes = np.unique(known, return_counts=True)[1]
        sizes = np.append(sizes, np.ones(count - len(known), np.intp))
        rows = np.append(np.argsort(known, kind="stable"), np.arange(len(known), count))
        return cls(rows, np.cumsum(sizes) - sizes, sizes)

    def drawn(self, patients: NDArray[np.intp], most: int, random: np.random.Generator) -> Ints:
        """For each of these patients, up to `most` of their rows, and then padding.

        Of more rows, those that are taken lie evenly apart from a random start. Each row is then as
        likely as any other, and a series' windows cover the whole stay.
        """
        sizes, places = self.sizes[patients, None], np.arange(most)
        offsets = random.integers(sizes)
        places = np.where(sizes > most, (places * sizes + offsets) // most, places)
        rows = self.rows[self.starts[patients, None] + np.minimum(places, sizes - 1)]
        return np.where(places < sizes, rows, PADDING).astype(np.int32)


def poisson_sample(
    patients: int, rate: float, steps: int, random: np.random.Generator
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The step and the patient of each toss that comes up, in order.

    Over all steps the tosses are one long row, in which the gaps between heads are geometric.
    """
    tosses, heads = patients * steps, [np.array([-1])]
    while heads[-1][-1] < tosses:
        gaps = random.geometric(rate, ceil(1.1 * rate * tosses) + 32)
        heads.append(heads[-1][-1] + np.cumsum(gaps))
    found = np.concatenate(heads[1:])
    return np.divmod(found[found < tosses], patients)


@dataclass(frozen=True)
class ChunkLayout:
    """The fixed shapes that a loop of private steps is compiled for.

    Attributes:
        width: Patients in a chunk.
        depth: Rows for each patient.
        most_steps, most_chunks: In one call. There is always room for one step of all patients.
    """

    width: int
    depth: int
    most_steps: int
    most_chunks: int

    @classmethod
    def of(cls, batch: int, widest: int, depth: int, most_steps: int, most_patients: int) -> Self:
        """Unless that is over `widest`, one chunk holds all but about one step in forty."""
        width = min(widest, 8 * ceil((batch + 2 * batch**0.5) / 8))
        chunks = most_steps * (1 + ceil(batch / width))
        return cls(width, depth, most_steps, max(chunks, ceil(most_patients / width)))

    def blank(self) -> tuple[Ints, Ints]:
        """No steps yet: where each step's chunks start, and the chunks."""
        chunks = aligned_empty((self.most_chunks, self.width * self.depth), np.dtype(np.int32))
        chunks[:] = PADDING
        return np.zeros(self.most_steps + 1, np.int32), chunks

    def calls(
        self, patients: PatientRows, rate: float, steps: int, random: np.random.Generator
    ) -> Iterator[tuple[int, Ints, Ints]]:
        """For each call of the loop: its number of steps, and arrays like `blank`'s."""
        for done in range(0, steps, self.most_steps):
            count = min(self.most_steps, steps - done)
            in_step, sampled = poisson_sample(len(patients.sizes), rate, count, random)
            rows = patients.drawn(sampled, self.depth, random)
            sizes = np.bincount(in_step, minlength=count)
            bounds = np.append(0, np.cumsum(-(-sizes // self.width)))
            # Each patient's place, counting through the chunks:
            places = (
                np.arange(len(sampled))
                + ((bounds[:-1] * self.width - (np.cumsum(sizes) - sizes))[in_step])
            )
            first = 0
            while first < count:
                end = int(np.searchsorted(bounds, bounds[first] + self.most_chunks, "right")) - 1
                starts, chunks = self.blank()
                starts[: end - first + 1] = bounds[first : end + 1] - bounds[first]
                own = slice(*np.searchsorted(in_step, [first, end]))
                chunks.reshape(-1, self.depth)[places[own] - bounds[first] * self.width] = rows[own]
                yield end - first, starts, chunks
                first = end
