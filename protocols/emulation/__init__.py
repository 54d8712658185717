"""Emulated links, device profiles, and the layout of the meters' readings."""
