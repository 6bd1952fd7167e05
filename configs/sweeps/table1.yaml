# Table 1 of the HetNet paper (Seraj et al., 2022), with the baseline that sends nothing.
# It takes the base presets, since pp, pcp and fc train longer and have layers that only HetNet can use.
base: {eval_episodes: 2000, eval_every: 0}
grid:
  config: [pp_base, pcp_base, fc_base]
  model: [hetnet, commnet, ic3net, tarmac, magic, independent]
trials:
  - {config: pcp_binary}
seeds: [0, 1, 2]
