# A plain learner for short episodes, with no task. The tuned presets start from it.
num_envs: 512
rollout_steps: 8
total_steps: 1e6
epoch_size: 10
stagger: false
optimizer: adam
lrate: 3e-3
gamma: 0.9
finite_horizon: false
entr: 0.01
entr_final: null
novelty: 0
encoder_layers: 1
normalize_observations: false
dot_attention: false
critic: per_agent
critic_state: false
