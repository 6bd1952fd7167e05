# Predator-prey on a modest budget, with nothing that only HetNet can use.
config: pcp_base
env_name: predator_prey
total_steps: 9e6
worst_ratio: 0.6
entr: 0.06
