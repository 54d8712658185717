"""Commands, starting nodes, and studies made of many runs."""
