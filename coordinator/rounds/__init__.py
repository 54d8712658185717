"""The round loop, and its steps between rounds: quorum, evaluation and checkpoints."""
