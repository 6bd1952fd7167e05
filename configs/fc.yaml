# Fire commander at vision 1, on the reward of the HetNet paper's supplement.
config: fc_base
gated: true
precision: auto
total_steps: 2e7
num_envs: 2048
gamma: 0.85
step_cost: 5  # the reward pays for each cell that is put out, however late
entr: 0.12
