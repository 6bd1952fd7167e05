# The multi-robot warehouse, as in rware-tiny-4ag.
env_name: rware
total_steps: 1e7
num_envs: 256
rollout_steps: 32
memory: none
last_action: false
comm_passes: 1
encoder_layers: 2
normalize_observations: true
optimizer: soap
lrate: 5e-3
gamma: 0.99
gae_lambda: 0.95
entr: 0.01
entr_final: 0
eval_every: 25
eval_episodes: 200
