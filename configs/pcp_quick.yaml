# Predator-capture in seconds: a smaller network, and one round of messages.
config: pcp_base
total_steps: 9e5
num_envs: 512
hid_size: 48
num_heads: 3
comm_passes: 1
critic_state: false
lrate: 1.5e-2
entr: 0.03
