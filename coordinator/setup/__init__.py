"""What happens between the nodes' joining and round 1."""
