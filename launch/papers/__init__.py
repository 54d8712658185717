"""The three papers, each as an experiment file and a list of claims to check."""
