"""Distributions that a setting can state in words, such as "lognormal(1, 0.5)"."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import inf, isfinite, log

import numpy as np

_FORM = re.compile(r"\s*([a-z-]+)\s*\((.*)\)\s*")
_HOW = (
    "Write a number, or one of uniform(LOW, HIGH), lognormal(MEDIAN, SIGMA), beta(A, B) and "
    "choice(A, B, ...)"
)


@dataclass(frozen=True)
class Distribution:
    """A way to draw one number, and the least and the most that it can be."""

    draw: Callable[[np.random.Generator], float]
    least: float
    most: float


@cache
def distribution(text: str) -> Distribution:
    """The one that a text states. Raises `ValueError` if it states none."""
    stated = _FORM.fullmatch(text.lower())
    name, listed = (
        (stated[1].replace("-", ""), stated[2].split(",")) if stated else ("choice", [text])
    )
    try:
        numbers = [float(each) for each in listed]
    except ValueError:
        raise ValueError(_HOW) from None
    match name, numbers if all(map(isfinite, numbers)) else None:
        case "uniform", [low, high] if low <= high:
            return Distribution(lambda random: random.uniform(low, high), low, high)
        case "lognormal", [median, sigma] if median > 0 and 0 <= sigma <= 5:
            return Distribution(lambda random: random.lognormal(log(median), sigma), 1e-300, inf)
        case "beta", [a, b] if a > 0 and b > 0:
            return Distribution(lambda random: max(1e-9, random.beta(a, b)), 1e-9, 1.0)
        case "choice", [_, *_]:
            return Distribution(lambda random: random.choice(numbers), min(numbers), max(numbers))
    raise ValueError(_HOW)
