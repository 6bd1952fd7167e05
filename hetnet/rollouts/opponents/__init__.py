"""Players for the sides that do not learn: random, scripted, trained, or earlier versions of the policy."""
