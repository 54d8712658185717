"""One run, from the user's settings to a finished folder."""
