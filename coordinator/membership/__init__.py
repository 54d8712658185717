"""Who is in the run: the state machine, admission, and the connections to the nodes."""
