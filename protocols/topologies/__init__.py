"""Topologies: who is linked to whom, and what each role does in a round."""
