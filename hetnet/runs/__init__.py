"""A training run: `fit`, the trainer of each worker, callbacks, logging and resuming."""
