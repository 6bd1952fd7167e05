"""Collecting rollouts, the algorithms that learn from them, and `Trainer`: one process's share of the work."""
