"""Rollouts, returns, losses, and `Trainer`: one process's share of the work."""
