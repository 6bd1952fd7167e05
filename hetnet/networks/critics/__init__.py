"""Critics. A new one is a `Critic` in a file of its own, and a line in `settings/plugins.py`."""
