"""The commands for running on several machines."""
