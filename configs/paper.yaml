# Predator-capture with the HetNet paper's own sizes and critic, trained with PPO.
config: pcp
hid_size: 128
memory: lstm
comm_passes: 3
num_heads: 4
head_size: 16
residual: false
critic: per_class
lrate: 2e-3
