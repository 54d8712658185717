"""The coordinator's part in differential privacy: the surveys, the plan, and the books."""
