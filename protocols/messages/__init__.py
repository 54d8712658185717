"""The typed messages that nodes and the coordinator exchange."""
