"""The `fedrig` command."""
