base: {env_name: 'own_code:Signs', model: independent, num_envs: 4, rollout_steps: 4, hid_size: 4, num_heads: 2, total_steps: 32, eval_episodes: 4,
  video_frames: 0, memory: none, comm_passes: 1}
search: {trials: 2, space: {lrate: {low: 1e-3, high: 1e-1, log: true}}}
