# JaxMARL's Overcooked; name another layout with env_name. Each cook sees the whole kitchen.
env_name: jaxmarl/overcooked/cramped_room
model: independent
memory: none
critic: separate
gamma: 0.99
total_steps: 2e6
eval_episodes: 64
