# HetNet on the four tasks of the HetNet paper's Table 1, each with its tuned preset.
# To compare methods like for like, use table1.
base: {eval_episodes: 2000, eval_every: 0}
grid:
  config: [pp, pcp, pcp_binary, fc]
seeds: [0, 1, 2]
