"""Privacy on a node: what may leave it, its account, and the two kinds of differential privacy."""
