"""`lbf`: level-based foraging."""
