"""Building blocks that networks and communication methods share."""
