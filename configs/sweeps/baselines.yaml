# Every method on predator-capture, with the same settings and the same number of steps.
base: {config: pcp_base, total_steps: 2e6, eval_episodes: 2000, eval_every: 0}
grid:
  model: [hetnet, commnet, ic3net, tarmac, magic, independent]
seeds: [0, 1, 2]
