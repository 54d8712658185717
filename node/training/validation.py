"""Checking a message from another node before a program gets to see it."""

from typing import Any

import numpy as np

from fedrig.node.training.learner import Learner
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.training import Examples, Model, Update


def defect_of(body: Message, kind: type[Message], learner: Learner) -> str | None:
    net = learner.net
    arrays: list[Any] = []
    if not isinstance(body, kind):
        return f"a {type(body).__name__} in place of a {kind.__name__}"
    if isinstance(body, Model | Update):
        if len(body.weights) != net.size:
            return f"misshapen: {len(body.weights)} weights in place of {net.size}"
        more = body.extras if isinstance(body, Update) else body.hints | body.state
        arrays = [body.weights, *more.values()]
    elif isinstance(body, Examples):
        in_range = ((body.labels >= 0) & (body.labels < net.classes)).all()
        if body.features.shape != (len(body.labels), net.features) or not in_range:
            return "misshapen rows"
        arrays = [body.features]
    return None if all(np.isfinite(array).all() for array in arrays) else "not finite"
