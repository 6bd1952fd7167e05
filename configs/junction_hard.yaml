# Four two-way roads, at vision 0.
config: junction_medium
difficulty: hard
total_steps: 3.2e6
num_envs: 64
eval_every: 100
