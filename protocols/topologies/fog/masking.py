"""Which fog an edge uses under secure aggregation, where a fog with one or two could sum none."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from math import ceil

from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.messages.masking import FEWEST_IN_A_SUM
from fedrig.protocols.topologies.fog import costs


def with_enough_to_mask(
    settings: Experiment, nearest: Mapping[str, str], fogs: Sequence[str]
) -> dict[str, str]:
    """From each edge's nearest fog. One with too few takes the closest edges that others can spare.

    If there are not enough for all fogs, those with the fewest get none.
    """
    needed, sizes = ceil(round(FEWEST_IN_A_SUM / settings.fraction, 9)), Counter(nearest.values())
    used = sorted(fogs, key=lambda fog: -sizes[fog])[: max(1, len(nearest) // needed)]
    fog_of = {
        e: fog if fog in used else costs.nearest(settings, e, used) for e, fog in nearest.items()
    }
    sizes = Counter(fog_of.values())
    for fog in (fog for fog in used if sizes[fog] < needed):
        for edge in sorted(fog_of, key=partial(costs.metres_between, settings, fog)):
            if sizes[fog] < needed < sizes[fog_of[edge]]:
                sizes.update({fog: 1, fog_of[edge]: -1})
                fog_of[edge] = fog
    return fog_of
