"""Metrics, confidence intervals, and the statistics of a study."""
