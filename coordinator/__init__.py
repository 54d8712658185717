"""The coordinator: admits nodes, starts each round, evaluates, and writes the run folder."""
