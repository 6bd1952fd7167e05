# Predator-capture with messages of 64 bits.
config: pcp
use_binary: true
msg_dim: 64
total_steps: 5e6
