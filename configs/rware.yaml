# The multi-robot warehouse, as in rware-tiny-4ag. It needs no tuning.
env_name: rware
total_steps: 8e6
eval_every: 50
eval_episodes: 200
