"""An experiment's inputs: its settings, their files, and the user's own code."""
