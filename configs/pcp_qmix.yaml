# pcp, learned by QMIX on fresh rollouts, with HetNet's messages.
config: pcp
algo: qmix
total_steps: 4e6
num_envs: 256
lrate: 5e-3
gamma: 0.96
td_lambda: 0.4
worst_ratio: 0.2
epsilon_final: 0.02
epsilon_share: 0.1
eval_every: 50
