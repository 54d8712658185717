"""The settings of the fog topology."""

from typing import Annotated, Literal

from fedrig.protocols.config.section import OwnSettings, Section, UsedByEveryRun, setting


class FogOptions(Section):
    """The keys under `fog`: the election, and the site that the paper's equations apply to."""

    aggregator: Literal["elected", "cloud"] = setting(
        "elected", "Who makes the global model. With cloud, this is hierarchical FL."
    )
    weighting: Literal["rows", "equal"] = setting(
        "rows", "How fogs count in the global model. The paper's Eq. 5 is equal."
    )
    area_km: float = setting(5.0, "Side of the square in which nodes are placed.", gt=0)
    alpha: float = setting(0.5, "Weight of delay against workload in the election.", ge=0, le=1)
    max_delay_seconds: float = setting(0.25, "A fog with more delay is not elected.", gt=0)
    max_workload: float = setting(25.0, "A fog with more models to handle is not elected.", gt=0)
    background_load: bool = setting(True, "Seeded other work arrives at each fog.")
    measured: bool = setting(False, "Elect by measured load and round trips. Not reproducible.")
    resource_aware: bool = setting(False, "Edges take fewer steps when short of resources.")
    battery_joules: float = setting(10_000.0, "An edge's battery, if resource-aware.", gt=0)
    radio: Literal["free-space", "two-slope"] = setting(
        "free-space", "The radio model in the paper's own energy total."
    )


class FogSettings(OwnSettings):
    """The keys that the fog topology adds to an experiment."""

    fog_rounds: int = setting(1, "Aggregations at each fog per global round.", ge=1, le=1000)
    # The paper's delay and energy are worked out for every topology, on the site declared here.
    fog: Annotated[FogOptions, UsedByEveryRun()] = setting(
        FogOptions.model_construct(), "The fog topology."
    )
