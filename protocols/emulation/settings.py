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
        "Whether computing time is modelled or measured. modelled counts the work done, so that "
        "times and joules repeat exactly, and deadlines go by that time. measured uses the real "
        "CPU time, and deadlines go by the wall clock. Default: modelled on one machine, measured "
        "on several.",
    )
    costs: dict[str, Annotated[float, Field(ge=0, le=1e6)]] = setting(
        {},
        "For the modelled clock, the CPU seconds that each unit of work takes, such as {step_32 = "
        "0.002}. A run measures those that are not given, and saves all that it used.",
    )
    costs_of_model: str | None = setting(
        None,
        "A hash of the model that `costs` were measured for, which fedrig writes itself. If the "
        "model has changed, the costs are measured again. Without this key, they are used as "
        "given.",
    )
    speeds: str | None = setting(
        None,
        "Make edges faster or slower: each one's speed, as a multiple of its device's. Give a "
        "number, uniform(LOW, HIGH), lognormal(MEDIAN, SIGMA), beta(A, B) or choice(A, B, ...).",
    )
    availability: str | None = setting(
        None,
        "Each edge's probability of being available in a round. Give a number, uniform(LOW, HIGH), "
        "lognormal(MEDIAN, SIGMA), beta(A, B) or choice(A, B, ...).",
    )
    selection: Literal["random", "fastest", "loss", "surplus"] = setting(
        "random",
        "How the edges that train are chosen, when --fraction is under 1. random samples them, "
        "fastest takes the quickest, and loss those with the highest training loss. surplus "
        "samples extra edges, and waits only for the first to answer.",
    )
    surplus: float = setting(
        0.3,
        "With --selection surplus, how many extra edges are sampled, as a fraction of those that "
        "are waited for.",
        gt=0,
        le=100,
    )
    deadline: float = setting(
        HOUR, "How many seconds to wait for a slow edge before going on without it.", gt=0, le=1e6
    )
    quorum: float = setting(
        0.5,
        "The fraction of a round's edges that must answer. With fewer, the run stops, and can be "
        "resumed.",
        gt=0,
        le=1,
    )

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
