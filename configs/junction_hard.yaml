# Four two-way roads, at vision 0.
config: junction_medium
difficulty: hard
curriculum: {add_rate: "0.1:0.05"}  # at the task's own rate, cars meet too seldom to learn from
total_steps: 7e6
gamma: 0.95
eval_every: 100
