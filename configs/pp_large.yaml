# Predator-prey as in the IC3Net paper: 10 agents on 20 x 20.
config: pp_medium
dim: 20
nagents: 10
max_steps: 80
gated: false
total_steps: 3e6
num_envs: 256
worst_ratio: 0  # at first, all ten arrive too seldom for the lowest reward to teach much
entr: 0.03
entr_final: 0.01  # a team with no chance left in its moves misses the same cells on every round
eval_every: 100
