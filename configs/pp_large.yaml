# Predator-prey as in the IC3Net paper: 10 agents on 20 x 20.
config: pp_medium
dim: 20
nagents: 10
max_steps: 80
total_steps: 3e6
num_envs: 256
gamma: 0.93
worst_ratio: 0  # at first, all ten arrive too seldom for the lowest reward to teach much
