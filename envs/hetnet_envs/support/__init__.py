"""Errors, imports by name, declared options and records of tensors."""
