"""Typed events: one stream of them feeds the run folder and the terminal."""
