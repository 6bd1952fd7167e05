# Predator-prey as in the IC3Net paper: 10 agents on 20 x 20.
config: pp_medium
dim: 20
nagents: 10
max_steps: 80
total_steps: 9e6
num_envs: 768
gamma: 0.96
worst_ratio: 0.9
worst_warmup: 0.5  # at first, all ten arrive too seldom for the lowest reward to teach much
entr: 0.04
entr_final: 0.01
eval_every: 100
