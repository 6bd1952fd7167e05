# Predator-prey as in the IC3Net paper: 10 agents on 20 x 20.
config: pp_medium
dim: 20
nagents: 10
max_steps: 80
total_steps: 7e6
num_envs: 512
gamma: 0.97
entr: 0.04
entr_final: 0.01
eval_every: 100
