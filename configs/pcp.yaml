# Predator-capture as in the HetNet paper: two perception agents and one blind action agent, at vision 0.
config: pcp_base
gated: true
precision: auto
total_steps: 2.2e7
num_envs: 2048  # where the prey lies is luck, so a good search shows only in a large batch
gamma: 0.95
worst_ratio: 0.8
entr: 0.08
