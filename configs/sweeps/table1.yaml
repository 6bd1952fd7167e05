# Table 1 of the HetNet paper (Seraj et al., 2022), with the baseline that sends nothing.
base: {eval_episodes: 2000, eval_every: 0}
grid:
  config: [pp, pcp, fc]
  model: [hetnet, commnet, ic3net, tarmac, magic, independent]
trials:
  - {config: pcp_binary}
seeds: [0, 1, 2]
