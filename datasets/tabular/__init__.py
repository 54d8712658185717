"""Tables once they are understood, and the encoding of their rows as a model's inputs."""
