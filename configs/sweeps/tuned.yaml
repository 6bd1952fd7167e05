# Every method on predator-capture, each with the same tuning and the same number of steps.
base: {config: pcp_base, total_steps: 2e6, num_envs: 512, epoch_size: 5, eval_episodes: 2000, eval_every: 0, save_every: 50}
trials:
  - {label: HetNet, model: hetnet}
  - {label: CommNet, model: commnet}
  - {label: IC3Net, model: ic3net}
  - {label: TarMAC, model: tarmac}
  - {label: MAGIC, model: magic}
  - {label: No messages, model: independent}
  - label: HetNet with QMIX
    algo: qmix
    num_envs: 256
    epoch_size: 10
    epsilon_final: 0.02
    space:
      lrate: {low: 1e-3, high: 2e-2, log: true}
      epsilon_share: {low: 0.05, high: 0.6, log: true}
      td_lambda: {low: 0.2, high: 0.9}
search:
  trials: 12
  base: {total_steps: 5e5, eval_episodes: 500}
  space:
    lrate: {low: 1e-3, high: 2e-2, log: true}
    entr: {low: 0.003, high: 0.1, log: true}
    gae_lambda: {low: 0.5, high: 0.95}
seeds: [0, 1, 2]
