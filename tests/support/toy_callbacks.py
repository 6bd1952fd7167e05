"""Callbacks for tests."""

import hetnet


class EachEpoch(hetnet.Callback):
    """Hands each metrics line to a function."""

    def __init__(self, function):
        self.function = function

    def on_epoch(self, run, line):
        self.function(line)
