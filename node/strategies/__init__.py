"""Strategies: how an edge trains, and how an aggregator combines the edges' updates."""
