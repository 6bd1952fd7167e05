"""Batched environments behind other interfaces, and around each other."""
