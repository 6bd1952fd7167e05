# Two one-way roads, at vision 0.
config: short_rollouts
env_name: traffic_junction
difficulty: easy
vision: 0
total_steps: 1e6
num_envs: 256
entr: 0.6  # at 0.15 or less, the team settles on always gas before it has learned to talk
entr_final: 0
eval_every: 25
best_metric: success_rate
