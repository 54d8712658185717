"""Training with differential privacy: Poisson samples, clipped gradients and noise."""
