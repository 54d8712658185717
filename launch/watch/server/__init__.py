"""The live page's own process: it reads a run's folder, and answers browsers."""
