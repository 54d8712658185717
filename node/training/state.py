"""All that a node carries between rounds, as named arrays."""

from collections.abc import Mapping

from fedrig.node.training.learner import Learner
from fedrig.protocols.arrays import Array
from fedrig.protocols.messages.training import Model
from fedrig.protocols.topologies.base import State


def pack_state(state: State, learner: Learner, with_personal: bool) -> dict[str, Array]:
    """The program's state and the learner's, under names such as "model/weights"."""
    parts: dict[str, Mapping[str, Array]] = {
        "program": state.memory,
        "strategy": learner.memory,
        "counts": {str(index): count for index, count in enumerate(learner.counts)},
    }
    if with_personal and learner.personal is not None:
        parts["personal"] = {"weights": learner.personal}
    elif with_personal and learner.personal_outputs is not None:
        parts["personal"] = {"outputs": learner.personal_outputs}
    if model := state.held:
        parts |= {"model": {"weights": model.weights}, "hints": model.hints, "state": model.state}
    return {f"{part}/{key}": array for part in parts for key, array in parts[part].items()}


def restore_state(arrays: Mapping[str, Array], fresh: State, learner: Learner) -> State:
    """Puts the learner's state back, and returns the program's. `fresh` fills any gap."""

    def part(name: str) -> dict[str, Array]:
        return {k.partition("/")[2]: v for k, v in arrays.items() if k.startswith(f"{name}/")}

    learner.memory, learner.personal = part("strategy"), part("personal").get("weights")
    learner.personal_outputs = part("personal").get("outputs")
    learner.counts[:] = part("counts").values() or learner.counts
    held = fresh.held
    if model := part("model"):
        held = Model(weights=model["weights"], hints=part("hints"), state=part("state"))
    return State(held, part("program"))
