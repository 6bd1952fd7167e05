# Predator-prey as in the HetNet paper: three perception agents, at vision 0.
config: pcp
env_name: predator_prey
total_steps: 1.8e7
