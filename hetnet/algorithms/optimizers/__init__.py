"""The choices of `--optimizer`."""
