# Level-based foraging, as in Foraging-8x8-2p-2f-coop.
config: short_rollouts
env_name: lbf
coop: true
total_steps: 3e6
memory: none  # each agent sees the whole field
last_action: false
comm_passes: 1
encoder_layers: 2
normalize_observations: true
optimizer: soap
lrate: 5e-3
gamma: 0.98
entr: 0.02
entr_final: 0
eval_every: 25
