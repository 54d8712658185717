"""The settings of the fog topology."""

from typing import Annotated, Literal

from fedrig.protocols.config.section import OwnSettings, Section, UsedByEveryRun, setting


class FogOptions(Section):
    """The keys under `fog`: the election, and the site that the paper's equations apply to."""

    aggregator: Literal["elected", "cloud"] = setting(
        "elected",
        "In the fog topology, who combines the fogs' models into the global one: a fog that is "
        "elected in each round, or the cloud, which is hierarchical federated learning.",
    )
    weighting: Literal["rows", "equal"] = setting(
        "rows",
        "How much each fog counts in the global model: by its edges' training rows, or equally, as "
        "in the FedHealthFog paper's Eq. 5.",
    )
    area_km: float = setting(
        5.0,
        "The side of the square in which edges and fogs get random positions, in kilometres. Each "
        "edge attaches to its nearest fog.",
        gt=0,
    )
    alpha: float = setting(
        0.5,
        "How much a fog's delay counts in the election, from 0 to 1. Its workload counts for the "
        "rest.",
        ge=0,
        le=1,
    )
    max_delay_seconds: float = setting(
        0.25, "A fog whose estimated delay is above this cannot be elected.", gt=0
    )
    max_workload: float = setting(
        25.0, "A fog that has more models than this to handle cannot be elected.", gt=0
    )
    background_load: bool = setting(
        True,
        "Simulate other work at each fog, drawn anew in each round, which counts in the election.",
    )
    measured: bool = setting(
        False,
        "Elect a fog by its measured CPU load and round-trip times. The run is then not "
        "reproducible.",
    )
    resource_aware: bool = setting(
        False,
        "In the fog topology, have an edge take fewer training steps when it is short of battery, "
        "memory or CPU, as in the FedHealthFog paper's Eq. 3.",
    )
    battery_joules: float = setting(
        10_000.0, "With fog.resource_aware, the capacity of each edge's battery, in joules.", gt=0
    )
    radio: Literal["free-space", "two-slope"] = setting(
        "free-space",
        "The radio model in the FedHealthFog paper's energy equations. With free-space, the energy "
        "grows with the distance squared. With two-slope, it grows with the fourth power beyond "
        "87.7 m.",
    )


class FogSettings(OwnSettings):
    """The keys that the fog topology adds to an experiment."""

    fog_rounds: int = setting(
        1, "How many times each fog aggregates its edges in one global round.", ge=1, le=1000
    )
    # The paper's delay and energy are worked out for every topology, on the site declared here.
    fog: Annotated[FogOptions, UsedByEveryRun()] = setting(
        FogOptions.model_construct(), "The fog topology's election, and the positions of its nodes."
    )
