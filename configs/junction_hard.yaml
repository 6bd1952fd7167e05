# Four two-way roads, at vision 0.
config: junction_medium
difficulty: hard
