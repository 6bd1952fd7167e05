"""Collecting experience: the collector, reward terms, the replay buffer, opponents and episode statistics."""
