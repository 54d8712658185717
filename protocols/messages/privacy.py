"""What the coordinator and a node say to each other about differential privacy."""

from typing import Annotated, Literal

from pydantic import Field

from fedrig.protocols.arrays import DoubleRows, Doubles
from fedrig.protocols.messages.base import LongText, Message
from fedrig.protocols.privacy.accountant import Spending

Noise = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Survey(Message):
    """Asks an edge for counts of its patients. Each patient counts once in each column.

    Under patient-level privacy the edge adds the noise, and charges it to its account. Under
    edge-level privacy it counts as one patient, and the coordinator adds noise to the total.

    Attributes:
        of: What is counted. Numbers are counted in the bins between `cuts`.
        columns: By name. The target's stands for the classes, or for its numbers.
        cuts: A row for each column.
        known: For classes, the names to count. Without these, names pass a threshold.
    """

    of: Literal["patients", "names", "numbers"]
    noise_multiplier: Noise
    columns: list[str] = []
    cuts: DoubleRows | None = None
    known: list[str] = []

    @property
    def deviation(self) -> float:
        """Of the noise on each count, since a patient changes one count in every column."""
        return float(self.noise_multiplier * max(1, len(self.columns)) ** 0.5)

    @property
    def size(self) -> int:
        """How many counts an answer has."""
        if self.cuts is not None:
            return self.cuts.size + len(self.cuts)
        return 1 if self.of == "patients" else len(self.known)

    @property
    def finds_names(self) -> bool:
        """Whether it releases names that were not known before."""
        return self.of == "names" and not self.known


class Surveyed(Message):
    """An edge's counts: one, or those of the `known` names, or each column's bins in turn."""

    counts: Doubles
    names: LongText = "{}"  # as JSON: by column, each name that was found, and its count


class GanPlan(Message):
    """How an edge's GAN keeps within the budget. Its steps are in `Spending.gan`."""

    patients: int = Field(ge=1)  # by the noisy count
    histogram_noise: Noise
    moment_noise: Noise
    ranges: list[list[float]]  # the least and the most of each column, by the survey


class PrivacyPlan(Message):
    """What a node needs to keep to the budget. Nothing in it is secret.

    Attributes:
        spent: So far. It has the sampling rate and the noise of the steps to come.
        patients: How many there are to train on, by the noisy count, with any made rows. Under
            edge-level privacy, how many edges there are.
        classes: How many of them are of each class, likewise.
        steps: In a usual call of `fit`.
        steps_a_round: The most that the coordinator books for a round.
    """

    spent: Spending
    patients: int = Field(ge=1)
    classes: list[int] = []
    steps: int = 0
    steps_a_round: int = 0
    gan: GanPlan | None = None

    @property
    def steps_an_epoch(self) -> int:
        """In so many steps, each patient is sampled once on average."""
        return round(1 / self.spent.training.sampling_rate)

    @property
    def expected_sample(self) -> float:
        """What a noisy sum is divided by. The true size of the sample would give it away."""
        return self.patients * self.spent.training.sampling_rate
