"""Meters for a node's time, bytes and energy."""
