"""`rware`: the multi-robot warehouse."""
