"""The settings of a run's time: its clock, and which edges are quick, there, and waited for."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from fedrig.protocols.config.section import Section, setting
from fedrig.protocols.emulation.distributions import distribution
from fedrig.protocols.emulation.units import check_unit

HOUR = 3600.0


class TimeSettings(Section):
    """The part of an experiment that decides how long things take, and who is waited for."""

    clock: Literal["modelled", "measured"] | None = setting(
        None,
        "modelled counts the work done, so times and joules repeat, and it decides deadlines. "
        "measured takes CPU time as it falls, and deadlines go by the wall clock. Default: "
        "modelled on one machine, measured on real hosts.",
    )
    costs: dict[str, Annotated[float, Field(ge=0, le=1e6)]] = setting(
        {},
        "The CPU seconds of each unit of work, for the modelled clock. Those that are missing are "
        "measured, and a run saves all that it used.",
    )
    costs_of_model: str | None = setting(
        None,
        "The model that those costs were measured for, as a hash. With another model they are "
        "measured anew. Without this key they are taken as they are.",
    )
    speeds: str | None = setting(
        None,
        "Each edge's speed, as a multiple of its device's: a number, uniform(LOW, HIGH), "
        "lognormal(MEDIAN, SIGMA), beta(A, B) or choice(A, B, ...).",
    )
    availability: str | None = setting(
        None, "Each edge's chance of being there in a round: a number, or a distribution as above."
    )
    selection: Literal["random", "fastest", "loss", "surplus"] = setting(
        "random",
        "Which edges train, where not all do: a random sample, the fastest, those with the "
        "highest training loss, or a random sample of more than are waited for.",
    )
    surplus: float = setting(
        0.3, "With that selection, the share of further edges that are sampled.", gt=0, le=100
    )
    deadline: float = setting(
        HOUR, "Seconds that an aggregator waits for a slow edge.", gt=0, le=1e6
    )
    quorum: float = setting(0.5, "Share of a round's edges that must answer.", gt=0, le=1)

    @property
    def is_clock_modelled(self) -> bool:
        """Whether the modelled clock goes by counted work, and decides who is late."""
        return self.clock != "measured"

    @property
    def wall_deadline(self) -> float:
        """The real seconds of one wait. If the modelled clock decides, only a hang takes so
        long."""
        return max(self.deadline, HOUR) if self.is_clock_modelled else self.deadline

    @field_validator("costs")
    @classmethod
    def _are_of_units(cls, costs: dict[str, float]) -> dict[str, float]:
        for name in costs:
            check_unit(name)
        return costs

    @field_validator("speeds")
    @classmethod
    def _are_speeds(cls, text: str | None) -> str | None:
        if text is not None and distribution(text).least <= 0:
            raise ValueError("Every speed must be above 0")
        return text

    @field_validator("availability")
    @classmethod
    def _are_chances(cls, text: str | None) -> str | None:
        if text is not None and not 0 < distribution(text).least <= distribution(text).most <= 1:
            raise ValueError("Every chance must be above 0, and at most 1")
        return text
