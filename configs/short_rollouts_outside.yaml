# The plain learner for a PettingZoo or Gymnasium environment, whose steps cost more.
config: short_rollouts
num_envs: 128
total_steps: 5e5
gamma: 0.98
entr_final: 0
encoder_layers: 2
normalize_observations: true
critic: separate
critic_state: true
