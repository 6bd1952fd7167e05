"""The actor with its encoders and action heads, and the critics. Shapes are [time, envs, agents, features]."""
