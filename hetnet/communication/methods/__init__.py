"""Communication methods. A new one is a `Method` in a file of its own, and a line in `settings/plugins.py`."""
