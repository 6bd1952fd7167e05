# Larger teams, with binary messages.
base: {config: pcp_binary, eval_episodes: 2000, eval_every: 0}
trials:
  - {nfriendly_P: 2, nfriendly_A: 1}
  - {nfriendly_P: 3, nfriendly_A: 3}
  - {nfriendly_P: 4, nfriendly_A: 6}
seeds: [0, 1, 2]
