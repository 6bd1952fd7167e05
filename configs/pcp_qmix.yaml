# pcp, learned by QMIX on fresh rollouts, with HetNet's messages.
config: pcp_base
algo: qmix
replay_steps: 0
total_steps: 3e6
num_envs: 256
lrate: 2.5e-3
td_lambda: 0.5
epsilon_final: 0.02
epsilon_share: 0.3
eval_every: 50
