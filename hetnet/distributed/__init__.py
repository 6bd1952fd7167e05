"""Workers, supervision, shared buffers, and one file for each strategy. It drives any `Learner`."""
