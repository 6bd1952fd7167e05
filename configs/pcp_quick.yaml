# Predator-capture, trained in seconds.
config: pcp
total_steps: 8e5
num_envs: 512
comm_passes: 1
