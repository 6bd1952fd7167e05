# JaxMARL's two-player Hanabi, on which PPO's defaults stay at 3 points.
env_name: jaxmarl/hanabi
algo: vdn
memory: none
last_action: false
hid_size: 256
optimizer: soap
lrate: 1e-3
gamma: 0.97
epsilon: 0.1  # a random move is often a wrong card, and three of those lose every point
epsilon_final: 0.01
num_envs: 256
total_steps: 2e7
eval_episodes: 512
