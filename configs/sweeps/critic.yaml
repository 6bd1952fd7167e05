# The three critics of the HetNet paper.
base: {config: pcp_base, eval_episodes: 2000, eval_every: 0}
grid:
  critic: [per_agent, per_class, centralized]
seeds: [0, 1, 2]
