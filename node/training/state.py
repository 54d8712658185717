"""All that a node carries between rounds, as named arrays."""

from collections.abc import Mapping

from fedrig.node.pipeline.link_memory import LinkMemory
from fedrig.node.training.exchange import NodeResources
from fedrig.protocols.arrays import Array
from fedrig.protocols.messages.training import Model
from fedrig.protocols.topologies.base import State
from fedrig.protocols.topologies.names import role_of


def pack_state(state: State, resources: NodeResources, with_personal: bool) -> dict[str, Array]:
    """The program's state and the learner's, under names such as "model/weights"."""
    learner = resources.learner
    parts: dict[str, Mapping[str, Array]] = {
        "program": state.memory,
        "strategy": learner.memory,
        "counts": {str(index): count for index, count in enumerate(learner.counts)},
        "personal": learner.personal.as_arrays(with_personal),
        "feedback": learner.link_memory.feedback,
        "copies": learner.link_memory.copies(),
        "backlog": resources.backlog.as_arrays(),
    }
    if model := state.held:
        parts |= {"model": {"weights": model.weights}, "hints": model.hints, "state": model.state}
    return {f"{part}/{key}": array for part in parts for key, array in parts[part].items()}


def restore_state(arrays: Mapping[str, Array], fresh: State, resources: NodeResources) -> State:
    """Puts the learner's state back, and returns the program's. `fresh` fills any gap."""

    def part(name: str) -> dict[str, Array]:
        return {k.partition("/")[2]: v for k, v in arrays.items() if k.startswith(f"{name}/")}

    learner, peers = resources.learner, resources.peers
    resources.backlog.restore(part("backlog"), peers.link("edge", role_of(peers.name)))
    learner.memory = part("strategy")
    learner.link_memory = LinkMemory.of(part("feedback"), part("copies"))
    learner.personal.restore(part("personal"))
    learner.counts[:] = part("counts").values() or learner.counts
    held = fresh.held
    if model := part("model"):
        held = Model(weights=model["weights"], hints=part("hints"), state=part("state"))
    return State(held, part("program"))
