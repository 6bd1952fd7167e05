# Four two-way roads, at vision 0. It crashes less with --curriculum add_rate=0.1:0.05, which is left out here
# because it would overrule the flags add_rate_min and add_rate_max.
config: junction_medium
difficulty: hard
total_steps: 3.2e6
num_envs: 64
gamma: 0.94
eval_every: 100
