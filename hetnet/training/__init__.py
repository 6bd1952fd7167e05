"""`fit`, and what surrounds the learning: checks before a run, resuming, callbacks and records."""
