# Two two-way roads, at vision 0.
config: junction_easy
difficulty: medium
total_steps: 2e6
num_envs: 128
comm_passes: 1
optimizer: soap
lrate: 1e-2
critic_state: true
gae_lambda: 0.7
entr: 0.2
eval_every: 50
