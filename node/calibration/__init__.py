"""Measuring what a unit of work costs on this machine."""
