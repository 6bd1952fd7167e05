"""Running each agent of a trained team by itself, in torch or from an exported folder."""
