"""Time and energy by each paper's own equations. Every run's result has them, under `papers`.

To add a paper's, add a file here with a dict called `PAPER_TOTALS`.
"""
