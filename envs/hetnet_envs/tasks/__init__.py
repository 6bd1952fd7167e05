"""The built-in tasks, each written once, batched."""
