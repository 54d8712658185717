"""A node's part in training: its rows, its model, and one round of its topology."""
