"""Tables: reading files, understanding columns, and encoding rows as a model's inputs."""
