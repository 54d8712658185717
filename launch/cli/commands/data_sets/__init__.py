"""The commands that work on data, with no federation."""
