# Bits in a binary message, beside real-valued messages and none.
base: {config: pcp_base, eval_episodes: 2000, eval_every: 0}
grid:
  use_binary: [true]
  msg_dim: [4, 8, 16, 32, 64]
trials:
  - {use_binary: false}
  - {model: independent}
seeds: [0, 1, 2]
