"""Synthetic rows: how many to make, the form that a GAN learns, and their quality."""
