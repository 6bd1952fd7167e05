# Predator-capture with messages of 4 bits.
config: pcp_binary
msg_dim: 4
gated: true
precision: auto
total_steps: 8e6
