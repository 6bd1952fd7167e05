# Predator-capture on a modest budget. The other grid presets and most sweeps start from it.
config: short_rollouts
env_name: predator_capture
vision: 0
total_steps: 6e6
num_envs: 1024
optimizer: soap
lrate: 1e-2
critic_state: true  # a critic that sees the prey can tell luck from a good move, so a short gae_lambda works
gae_lambda: 0.7
value_coeff: 2
worst_ratio: 0.4  # an episode lasts until the last agent arrives
entr: 0.05
entr_final: 0
eval_every: 25
best_metric: episode_steps
