# Fire commander at vision 1, on the reward of the HetNet paper's supplement.
env_name: fire_commander
vision: 1
reward_type: 4
total_steps: 5e6
lrate: 6e-3
gamma: 0.8  # near 1, this reward pays for letting the fire spread
entr: 0.05
entr_final: 0
eval_every: 25
best_metric: episode_steps
