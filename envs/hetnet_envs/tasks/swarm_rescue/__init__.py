"""Scouts that see and medics that help, in teams of any size."""
