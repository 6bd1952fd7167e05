# A team that is trained small and then run large. The map is big enough that the policy does not lean on its walls.
config: short_rollouts
env_name: swarm_rescue
dim: 48
nscouts: 36
nmedics: 36
ntargets: 36
comm_range: 6
comm_neighbors: 6
comm_offsets: true
comm_passes: 1
critic: local
split_rewards: true  # each scout that sees a rescue gets 1, so without this they learn to travel in flocks
optimizer: soap
lrate: 1e-2
num_envs: 32
rollout_steps: 8
total_steps: 1.2e5
entr: 0.02
entr_final: 0
eval_every: 25
eval_episodes: 32
best_metric: rescues:max
