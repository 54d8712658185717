"""Local training: the plan of batches, and the compiled loop that takes the steps."""
