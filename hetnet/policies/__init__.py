"""Encoders, action heads, channels, communication methods and critics. Shapes are [time, envs, agents, features]."""
