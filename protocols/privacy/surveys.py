"""Adding noise to a survey's counts, on an edge or at the coordinator, and adding counts up."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from pydantic import FiniteFloat, TypeAdapter

from fedrig.protocols.messages.privacy import Survey, Surveyed
from fedrig.protocols.privacy.accountant import name_threshold
from fedrig.protocols.privacy.noise import KeyStream

type NamesFound = dict[str, dict[str, float]]  # by column, each name's count
_NAMES = TypeAdapter(dict[str, dict[str, FiniteFloat]])


def names_in(answer: Surveyed) -> NamesFound:
    """Raises `ValueError` if they are malformed."""
    return _NAMES.validate_json(answer.names)


def with_noise(order: Survey, exact: Surveyed, stream: KeyStream, delta: float) -> Surveyed:
    """What may be released. It is rounded, since a float's last digits can betray the noise."""

    def noisy(counts: Sequence[float]) -> list[float]:
        found = np.array(counts, float) + order.deviation * stream.normal(len(counts))
        return list(np.rint(found).tolist())

    least, names = name_threshold(order.deviation, max(1, len(order.columns)), delta) + 0.5, {}
    for column, counts in names_in(exact).items():
        known = sorted(counts)
        pairs = zip(known, noisy([counts[name] for name in known]), strict=True)
        names[column] = {name: count for name, count in pairs if count >= least}
    return Surveyed(counts=np.array(noisy(exact.counts.tolist()), float), names=json.dumps(names))


def added_up(answers: Sequence[Surveyed]) -> Surveyed:
    """Several edges' answers to one survey, as one."""
    names: dict[str, Counter[str]] = defaultdict(Counter)
    for answer in answers:
        for column, counts in names_in(answer).items():
            names[column].update(counts)
    return Surveyed(counts=np.sum([each.counts for each in answers], 0), names=json.dumps(names))
