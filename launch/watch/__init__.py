"""The live page: a process of its own that follows a run's folder, and serves what it finds."""
