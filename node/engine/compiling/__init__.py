"""Making quick programs of a model, and the speed-ups that depend on TensorFlow's version."""
