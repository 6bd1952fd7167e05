# The multi-robot warehouse, as in rware-tiny-4ag.
config: short_rollouts
env_name: rware
total_steps: 8e6
rollout_steps: 16
last_action: false
agent_index: true
comm_passes: 1
normalize_observations: true
optimizer: soap
lrate: 1e-2
gamma: 0.98
entr: 0.03
entr_final: 0
eval_every: 50
eval_episodes: 200
