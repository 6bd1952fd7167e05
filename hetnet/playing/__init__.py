"""An environment as a run's settings shape it: its sides, their opponents, and the classes that hold weights."""
