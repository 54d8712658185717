"""Measuring response time at the edge, the fog and the cloud."""
