"""Learning algorithms. A new one is an `Algorithm` in a file of its own, and a line in `settings/plugins.py`."""
