nprocesses: 1
num_envs: 4
rollout_steps: 4
hid_size: 4
num_heads: 2
total_steps: 32
eval_episodes: 4
video_frames: 0
memory: none
comm_passes: 1
env_args:
  dim: 3
  vision: 0
  max_steps: 6
model: hetnet
seed: 0
device: cpu
