"""`export --target c`: the exported graphs as C99, beside a port of `onboard`."""
