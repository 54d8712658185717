"""What a stage of the pipeline is made of, and what its two functions are given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedrig.protocols.arrays import Array, Floats
from fedrig.protocols.config.schema import Experiment

VALUES = "values"  # of the arrays that a stage makes, the one that the next stage is given


@dataclass(frozen=True, kw_only=True)
class StageContext:
    """What a stage knows of a message. It is the same for `encode` and for `decode`."""

    settings: Experiment
    sender: str
    round: int
    sizes: Sequence[int]  # of the variables, one after another in the vector of a first stage
    random: Callable[[str], np.random.Generator]  # keyed by a purpose and this message


def as_sent(context: StageContext, arrays: Mapping[str, Array], size: int) -> Floats:
    """The `decode` of a stage that has nothing to undo, such as one that clips."""
    return arrays[VALUES]


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One step on an update's way to its aggregator, or on the model's way down.

    Attributes:
        encode: On the sender: from a change of the trainable weights to the arrays that are sent,
            by name. One array alone is short for `{"values": array}`.
        decode: On the receiver: from those arrays, and the length of the vector that they were made
            of, back to such a vector. If it raises, the message is discarded.
        error_feedback: What is lost here is added to the sender's next update. A stage needs this
            if it errs the same way each time, as one that drops small values does.
        suits_whole_models: It loses so little that it can be given the weights themselves, where
            the receiver has no earlier model.

    Example:
        CLIP = Stage(encode=lambda context, change: change.clip(-0.01, 0.01))
    """

    encode: Callable[[StageContext, Floats], Mapping[str, Any] | Array]
    decode: Callable[[StageContext, Mapping[str, Array], int], Floats] = as_sent
    error_feedback: bool = False
    suits_whole_models: bool = False
