"""Privacy's settings, arithmetic and random numbers, which nodes and the coordinator both use."""
