"""Data: reading tables, splitting and partitioning them among edges, and synthetic rows."""
