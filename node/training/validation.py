"""Checking a message from another node, or a node's own result, before a program gets to use it."""

import numpy as np

from fedrig.node.engine.model import NeuralNet
from fedrig.protocols.arrays import Array
from fedrig.protocols.events.node import Defect
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.training import Examples, Model, Update


def defect_of(body: Message, kind: type[Message], net: NeuralNet) -> tuple[Defect, str] | None:
    """What is wrong with a message, in short and in detail. None if it can be used."""
    arrays: list[Array] = []
    if not isinstance(body, kind):
        return "wrong kind", f"a {type(body).__name__} in place of a {kind.__name__}"
    if isinstance(body, Model | Update):
        if len(body.weights) != net.size:
            return "misshapen", f"misshapen: {len(body.weights)} weights in place of {net.size}"
        more = body.extras if isinstance(body, Update) else body.hints | body.state
        arrays = [body.weights, *more.values()]
    elif isinstance(body, Examples):
        in_range = ((body.labels >= 0) & (body.labels < net.classes)).all()
        if body.features.shape != (len(body.labels), net.features) or not in_range:
            return "misshapen", "misshapen rows"
        arrays = [body.features]
    return (
        None if all(np.isfinite(array).all() for array in arrays) else ("not finite", "not finite")
    )
