"""The strategies that give each edge a model of its own."""
