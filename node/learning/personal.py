"""The model that an edge keeps for itself, which is apart from the update that it sends."""

from collections.abc import Mapping

from fedrig.node.pipeline.shared_part import SharedPart
from fedrig.protocols.arrays import Array, FloatRows, Floats


class PersonalModel:
    """One edge's personalised model, and what it is made from.

    `first_local` has the local layers' first weights, if there are such layers. Unless
    `needs_latest`, the model is made after the run, and training's results need no room until then.

    Attributes:
        local: The local layers' weights, once they have been trained.
        kept: What the strategy last gave to `keep`.
        latest: Otherwise, the result of the last local training.
        final: What was made from the run's final model. It goes before both.
        outputs: For the test rows, in place of a model that has been forgotten.
    """

    def __init__(self, shared: SharedPart, first_local: Floats | None, needs_latest: bool) -> None:
        self._shared, self._first_local, self._needs_latest = shared, first_local, needs_latest
        self.local: Floats | None = None
        self.kept: Floats | None = None
        self.latest: Floats | None = None
        self.final: Floats | None = None
        self.outputs: FloatRows | None = None

    @property
    def weights(self) -> Floats | None:
        """The personalised model, if there is one and it has not been forgotten."""
        if self.outputs is not None:
            return None
        return next((w for w in (self.final, self.kept, self.latest) if w is not None), None)

    def with_own_layers(self, weights: Floats) -> Floats:
        """A model that came from elsewhere, with this edge's local layers in their places."""
        local = self._first_local if self.local is None else self.local
        return self._shared.joined(self._shared.of(weights), local)

    def take(self, trained: Floats, kept: Floats | None) -> None:
        """Keeps what is needed of a local training that went well."""
        if self._shared.local:
            self.local = self._shared.local_of(trained if kept is None else kept)
        if kept is not None:
            self.kept = kept
        self.latest = trained if self._needs_latest and self.kept is None else None
        self.outputs = None

    def forget(self, outputs: FloatRows) -> None:
        """Swaps what no later round needs for its outputs."""
        self.outputs, self.latest, self.final = outputs, None, None

    def as_arrays(self, with_latest: bool) -> dict[str, Array]:
        """For a checkpoint."""
        parts = {"local": self.local, "kept": self.kept}
        if with_latest and self._needs_latest:
            parts |= {"weights": self.latest, "outputs": self.outputs}
        return {key: array for key, array in parts.items() if array is not None}

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """The inverse of `as_arrays`."""
        self.local, self.kept = arrays.get("local"), arrays.get("kept")
        self.latest, self.outputs = arrays.get("weights"), arrays.get("outputs")
