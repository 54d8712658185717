"""Compiling with XLA, and the speed-ups that depend on TensorFlow's version."""
