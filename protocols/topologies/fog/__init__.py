"""The fog topology: edges under fogs, one of which is elected to make the global model."""
