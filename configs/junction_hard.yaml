# Four two-way roads, at vision 0.
config: junction_medium
difficulty: hard
total_steps: 4e6
num_envs: 64
memory: none  # what a car hears now is all that it needs
hid_size: 96
lrate: 5e-3
gamma: 0.95
gae_lambda: 0.8
entr: 0.3
eval_every: 100
