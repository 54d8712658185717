"""The daemon that every participant runs, as edge, fog or cloud."""
