"""Secure aggregation: masks that hide each update, and cancel in the sum."""
