# Predator-prey as in the IC3Net paper: 5 agents on 10 x 10.
config: pp
dim: 10
nagents: 5
vision: 1
max_steps: 40
total_steps: 3e7
comm_passes: 1
worst_warmup: 0.1
