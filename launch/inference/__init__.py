"""Using a finished run's model: predictions, a client for `fedrig serve`, and response time."""
