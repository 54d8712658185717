"""Making synthetic rows on a node."""
