"""A node's links to other nodes."""
