"""The commands that show or examine what a run did."""
