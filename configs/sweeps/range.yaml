# How far a message carries: no limit, half the grid, the next cell, and no links at all.
base: {config: pcp_base, eval_episodes: 2000, eval_every: 0}
grid:
  comm_range: [-1, 2.5, 1]
trials:
  - {comm_mask_zero: true}
seeds: [0, 1, 2]
