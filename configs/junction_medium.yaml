# Two two-way roads, at vision 0.
config: junction_easy
difficulty: medium
total_steps: 2.5e6
comm_passes: 1
lrate: 5e-3
entr: 0.5
