# Predator-capture with the HetNet paper's own sizes and critic, trained with PPO.
env_name: predator_capture
vision: 0
hid_size: 128
memory: lstm
comm_passes: 3
num_heads: 4
head_size: 16
residual: false
critic: per_class
total_steps: 5e6
lrate: 2e-3
gae_lambda: 0.95
entr: 0.06
entr_final: 0
eval_every: 25
best_metric: episode_steps
