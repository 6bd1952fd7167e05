"""`predator_capture` and `predator_prey`."""
