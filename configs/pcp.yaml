# Predator-capture as in the HetNet paper: two perception agents and one blind action agent, at vision 0.
env_name: predator_capture
vision: 0
total_steps: 5e6
lrate: 6e-3
gae_lambda: 0.95
entr: 0.06
entr_final: 0
eval_every: 25
best_metric: episode_steps
