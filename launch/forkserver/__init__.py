"""The process on each machine that imports TensorFlow once, and forks the nodes."""
