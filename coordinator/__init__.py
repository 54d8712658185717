"""The bench: admits nodes, watches a run, and owns the run folder and its statistics."""
