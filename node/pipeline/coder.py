"""Compressing the models and updates that a topology sends, without the topology's knowing.

A stage is given a *change*, which is small and can be coded coarsely. So both ends of a link must
hold the same *base*, and the work here is to find one. A `Coded` message names its base:

- "model": An update goes back to the node that sent its model in this round, as in a star. The edge
  subtracts the model as it arrived. The aggregator adds the change to the model as it was before it
  was compressed, so what is lost on the way down never gets into the global model.
- "common": The program says, with `since`, that both ends hold some model, as fogs do.
- "copy": The receiver keeps a copy of what the sender last sent it, and the sender knows that copy.
  This serves the model on its way down, and the edges of a mesh. What a stage leaves out is still
  in the difference next time, so these need no further error feedback.
- "zero": There is no base, and the stages are good enough for the weights themselves.
- "whole": Nothing is compressed. Only the local layers are left out.

A node that may have missed a message is *out of step*. The coordinator says so at the next round's
start, and the node's peers then send it a whole copy. Each change also carries its base's checksum,
so one that would be added to the wrong base is discarded.

In a mesh, the copies lag behind the models. An edge that mixed its own model with its neighbours'
copies would be pulled back by that lag, and lose most of its training. So it moves only by how the
copies differ, its own included. That is CHOCO-SGD, of Koloskova et al., "Decentralized Deep
Learning with Arbitrary Communication Compression". To the topology, a neighbour's update reads as

    own weights + consensus step × (the neighbour's copy − the copy of its own).

A difference that a sparse stage does not send is acted on again in every round, so the step must be
the smaller, the less is sent.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedrig.node.pipeline.chain import Chain, Undecodable
from fedrig.node.pipeline.changes import Base, Pipeline
from fedrig.node.pipeline.link_memory import LinkMemory
from fedrig.node.pipeline.stage import StageContext
from fedrig.protocols.arrays import Array, Floats
from fedrig.protocols.messages.base import Message
from fedrig.protocols.messages.training import Coded, Model, Update, UpdateBundle
from fedrig.protocols.topologies.names import role_of

_NOTHING = np.zeros(0, np.float32)
type Deliveries = list[tuple[Sequence[str], Message]]  # to whom, and what


class RoundCoder:
    """Encodes what one node sends in one round, and decodes what it receives.

    `keeps_copies` is false where edges are sampled. They would seldom hold the latest model, and
    thousands could not each keep one.
    """

    def __init__(
        self, pipeline: Pipeline, memory: LinkMemory, name: str, round: int, keeps_copies: bool
    ) -> None:
        self._pipeline, self._shared, self._memory = pipeline, pipeline.shared, memory
        self._name, self._round, self._keeps_copies = name, round, keeps_copies
        self._given: dict[str, tuple[Floats, Base]] = {}  # by peer: a model, and as it arrived
        self._got: dict[str, Base] = {}  # by peer: a model
        self._own_lag: Floats | None = None  # in a mesh: own weights − step × the copy of them
        self._last_fed: tuple[Update, dict[str, Array]] | None = None  # and the feedback before it
        self._common: tuple[Model, Base] | None = None

    # Sending

    def encode(
        self, to: Sequence[str], topic: str, message: Message, since: Model | None, lossless: bool
    ) -> Deliveries:
        """What to send to whom. Messages of other kinds pass as they are."""
        context = self._pipeline.context(self._name, self._round, topic)
        if isinstance(message, Model) and self._fits(message):
            goes_down = not lossless and all(role_of(peer) == "edge" for peer in to)
            return self._model(to, context, message, goes_down and not self._pipeline.down.is_empty)
        if not isinstance(message, Update) or not self._fits(message):
            return [(to, message)]
        answers = self._got.get(to[0]) if len(to) == 1 else None
        if lossless or (self._pipeline.up.is_empty and self._pipeline.down.is_empty):
            return [(to, self._update(context, message, "whole", None))]
        if since or answers:
            kind, base = ("common", self._base_of(since)) if since else ("model", answers)
            return [(to, self._update(context, message, kind, base, self._feedback_for(message)))]
        if self._pipeline.up.is_empty or isinstance(message, UpdateBundle):
            return [(to, self._update(context, message, "whole", None))]
        weights = self._shared.of(message.weights)
        deliveries, copy = self._copied(to, context, message, weights)
        self._own_lag = weights - np.float32(self._pipeline.consensus_step) * copy.weights
        return deliveries

    def _feedback_for(self, update: Update) -> dict[str, Array]:
        """An update that is sent again, as after a second election, is fed back only once."""
        if self._last_fed and self._last_fed[0] is update:
            self._memory.feedback = dict(self._last_fed[1])
        self._last_fed = update, dict(self._memory.feedback)
        return self._memory.feedback

    def _fits(self, message: Model | Update) -> bool:
        """One that does not is sent as it is, for its receiver to discard."""
        if isinstance(message, UpdateBundle) and not len(message.weights):
            return all(map(self._fits, message.parts))
        return len(message.weights) == self._shared.whole_size and bool(
            np.isfinite(message.weights).all()
        )

    def _model(
        self, to: Sequence[str], context: StageContext, model: Model, compressed: bool
    ) -> Deliveries:
        weights = self._shared.of(model.weights)
        if compressed and self._keeps_copies:
            deliveries, arrives = self._copied(to, context, model, weights)
        elif compressed:
            coded, arrives = self._changed(context, model, weights, None, is_copied=False)
            deliveries = [(to, coded)]
        else:
            deliveries, arrives = [(to, _whole(model, weights))], Base(weights)
        self._given |= dict.fromkeys(to, (weights, arrives))
        return deliveries

    def _update(
        self,
        context: StageContext,
        update: Update,
        kind: Any,
        base: Base | None,
        feedback: dict[str, Array] | None = None,
    ) -> Coded:
        parts = []
        if isinstance(update, UpdateBundle):
            parts = [
                self._update(self._for_part(context, at), part, kind, base)
                for at, part in enumerate(update.parts)
            ]
            update = update.model_copy(update={"parts": []})
        if not base or not len(update.weights):
            weights = self._shared.of(update.weights) if len(update.weights) else _NOTHING
            return _whole(update, weights).model_copy(update={"parts": parts})
        pipeline, weights = self._pipeline, self._shared.of(update.weights)
        # An update of no edge's training is not counted, and what was fed back would go with it.
        fields = pipeline.written(
            pipeline.up, context, weights, base, feedback if update.edges else None
        )
        return Coded(body=_emptied(update), base=kind, parts=parts, **fields)

    def _copied(
        self, to: Sequence[str], context: StageContext, message: Model | Update, weights: Floats
    ) -> tuple[Deliveries, Base]:
        """The change from the last copy for those who hold it, and the new copy for the others."""
        base, holders = self._memory.sent.get(_kind(message), (None, set()))
        changed = [peer for peer in to if peer in holders]
        if not changed:
            base, changed = None, list(to) if self._chain(message).suits_whole_models else []
        deliveries: Deliveries = []
        copy = Base(weights)
        if changed:
            coded, copy = self._changed(context, message, weights, base, is_copied=True)
            deliveries.append((changed, coded))
        if len(changed) < len(to):
            others = [peer for peer in to if not changed or peer not in holders]
            deliveries.append((others, _whole(message, copy.weights, is_copied=True)))
        self._memory.sent[_kind(message)] = copy, set(to)
        return deliveries, copy

    def _changed(
        self,
        context: StageContext,
        message: Model | Update,
        weights: Floats,
        base: Base | None,
        is_copied: bool,
    ) -> tuple[Coded, Base]:
        """A change from a copy or from zero, and what its receivers will make of it."""
        pipeline, chain = self._pipeline, self._chain(message)
        fields = pipeline.written(chain, context, weights, base)
        coded = Coded(
            body=_emptied(message), base="copy" if base else "zero", is_copied=is_copied, **fields
        )
        before = base.weights if base else None
        return coded, Base(pipeline.read(chain, context, coded, before, is_own=True))

    # Receiving

    def decode(self, sender: str, topic: str, coded: Coded, since: Model | None) -> Message:
        """The message as its sender's program gave it, as far as it came. Raises `Undecodable`."""
        return self._decoded(self._pipeline.context(sender, self._round, topic), coded, since)

    def _decoded(self, context: StageContext, coded: Coded, since: Model | None) -> Model | Update:
        message, fields = coded.body, dict[str, Any]()
        if not isinstance(message, Model | Update):
            raise Undecodable(f"a compressed {type(message).__name__}", "wrong kind")
        if isinstance(message, UpdateBundle):
            if len(coded.parts) > (context.settings.edges or 0) or any(
                part.parts or part.is_copied for part in coded.parts
            ):
                raise Undecodable("it bundles more updates than there are edges")
            fields["parts"] = [
                self._decoded(self._for_part(context, at), part, since)
                for at, part in enumerate(coded.parts)
            ]
            if coded.base == "whole" and not len(coded.exact):
                return message.model_copy(update=fields)
        weights = self._weights(context, coded, message, since)
        if coded.is_copied:
            self._memory.received[_kind(message), context.sender] = Base(weights)
        if isinstance(message, Model):
            self._got[context.sender] = Base(weights)
        elif coded.is_copied and self._own_lag is not None:
            copy, trainable = weights, self._shared.trainable
            weights = self._own_lag + np.float32(self._pipeline.consensus_step) * copy
            weights[trainable:] = copy[trainable:]
        return message.model_copy(update=fields | {"weights": self._shared.joined(weights)})

    def _weights(
        self, context: StageContext, coded: Coded, message: Model | Update, since: Model | None
    ) -> Floats:
        if coded.base == "whole":
            if (size := len(coded.exact)) != self._shared.size:
                raise Undecodable(f"{size} weights in place of {self._shared.size}")
            return coded.exact
        onto = None
        if coded.base != "zero":
            if coded.base == "model":
                onto, base = self._given.get(context.sender, (None, None))
            elif coded.base == "common":
                base = self._base_of(since) if since else None
            else:
                base = self._memory.received.get((_kind(message), context.sender))
            if not base or base.checksum != coded.checksum:
                raise Undecodable("it is a change from a model that is not here", "out of step")
            onto = base.weights if onto is None else onto
        return self._pipeline.read(self._chain(message), context, coded, onto)

    # Both

    def _chain(self, message: Model | Update) -> Chain:
        return self._pipeline.down if isinstance(message, Model) else self._pipeline.up

    def _base_of(self, model: Model) -> Base:
        if not self._common or self._common[0] is not model:
            self._common = model, Base(self._shared.of(model.weights))
        return self._common[1]

    def _for_part(self, context: StageContext, number: int) -> StageContext:
        return self._pipeline.context(context.sender, self._round, f"part {number}")


def _kind(message: Model | Update) -> str:
    return "model" if isinstance(message, Model) else "update"


def _emptied(message: Model | Update) -> Message:
    return message.model_copy(update={"weights": _NOTHING})


def _whole(message: Model | Update, weights: Floats, is_copied: bool = False) -> Coded:
    return Coded(body=_emptied(message), base="whole", exact=weights, is_copied=is_copied)
