"""The files that a browser is sent. They are served as they are, with no build step."""
