"""Using a trained team: acting, evaluating, and recording episodes."""
