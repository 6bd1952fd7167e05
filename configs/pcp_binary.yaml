# Predator-capture with messages of 64 bits.
config: pcp_base
use_binary: true
msg_dim: 64
total_steps: 5e6
