# Level-based foraging, as in Foraging-8x8-2p-2f-coop. It needs no tuning.
env_name: lbf
coop: true
total_steps: 3e6
