# Two two-way roads, at vision 0.
config: junction_easy
difficulty: medium
total_steps: 2.5e6
num_envs: 128
comm_range: 3  # attention ranks senders alike for every receiver, so it cannot pick out the cars nearby
gated: true
memory: none  # what a car hears now is all that it needs
hid_size: 48
num_heads: 3
comm_passes: 1
precision: auto
optimizer: soap
lrate: 1e-2
critic_state: true
gamma: 0.93  # a higher one delivers more cars, and crashes more
gae_lambda: 0.7
entr: 0.25
eval_every: 50
