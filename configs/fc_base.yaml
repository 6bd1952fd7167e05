# Fire commander at vision 1, on the reward of the HetNet paper's supplement, on a modest budget.
config: pcp_base
env_name: fire_commander
vision: 1
reward_type: 4
total_steps: 7e6
gamma: 0.7  # near 1, this reward pays for letting the fire spread
worst_ratio: 0
