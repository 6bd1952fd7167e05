"""A sweep's trials, without running them."""

from hetnet.experiments.grid import read_sweep, trials_of


def read_trials(sweep):
    return trials_of(read_sweep(sweep)[0])
