"""The node as a process: joining a run, obeying the coordinator, and the worker thread."""
