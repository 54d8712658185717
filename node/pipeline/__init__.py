"""What happens to weights between a strategy and the wire: attacks, and stages that compress."""
