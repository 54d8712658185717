"""An edge's own account of the privacy that it has spent.

The coordinator keeps the books, since they must outlast any node. But an edge does not rely on its
arithmetic: it charges each release here first, and refuses one that the budget cannot bear.
"""

from fedrig.errors import PeerError
from fedrig.protocols.config.schema import Experiment
from fedrig.protocols.privacy.accountant import Spending


class PrivacyAccount:
    """What one edge has released since it joined, on top of what it was told that it had before."""

    def __init__(self) -> None:
        self.spent = Spending()

    def change_to(self, spent: Spending, settings: Experiment) -> None:
        """Raises `PeerError` if that is over the budget, or forgets anything."""
        old, steps = self.spent, self.spent.training.count
        at_that_count = spent.with_steps(steps - spent.training.count)
        if (
            spent.precision < old.precision * (1 - 1e-9)
            or (old.has_names and not spent.has_names)
            or (old.gan.count and spent.gan != old.gan)
            or spent.training.count < steps
            or (steps and at_that_count.training != old.training)
        ):
            raise PeerError("the coordinator's books leave out privacy that this node has spent")
        if not spent.is_within(settings.epsilon, settings.delta):
            raise PeerError(
                f"the coordinator asked for more than an ε of {settings.epsilon} allows"
            )
        self.spent = spent
