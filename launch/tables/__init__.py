"""Working on a table without a run: reading a DataFrame, and making synthetic rows."""
