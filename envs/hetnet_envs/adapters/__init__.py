"""Outside environments behind the batched team interface."""
