"""How workers share their work, one file for each `--strategy`."""
