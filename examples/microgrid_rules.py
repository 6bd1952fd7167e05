"""The controller and the hard limit of `microgrid_limits.py`. The export copies this file, so it needs only NumPy."""

import numpy as np

BATTERY_KW, HEATER_KW, HOTTEST = 4.0, 4.0, 60.0


def controller(agent, observation, info):
    """A thermostat, and batteries that fill at night and from the sun, and cover the evening."""
    level, hour, _, homes = observation
    if agent == "heater":
        return np.clip([50 - level], 0, HEATER_KW)
    power = 2.0 if hour < 5 else -homes / 2 if homes < 0 or 17 <= hour < 22 else 0.0
    return np.clip([power], -BATTERY_KW, BATTERY_KW)


def never_scald(agent, observation, action):
    """A kilowatt warms the tank by less than a degree in a step, so it can never pass HOTTEST."""
    return np.minimum(action, max(0.0, HOTTEST - observation[0])) if agent == "heater" else action
