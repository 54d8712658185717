"""What a node computes with its rows: local training, the model that it keeps, and scoring."""
