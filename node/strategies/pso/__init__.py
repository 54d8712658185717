"""The strategies that search by particle swarm optimisation (PSO)."""
