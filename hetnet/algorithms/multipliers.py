"""The Lagrange multipliers of `--constraints`, under PID control (Stooke et al., 2020).

Neither the reward's units nor a cost's are known. So the control acts on a multiplier's logarithm, and by the excess
over the bound as a share of its own recent size:

    e = (cost - bound + margin) / rms(that),    I <- I + k_I e
    multiplier = scale exp(I + k_P e + k_D (e - the last e))
"""

import math
from typing import NamedTuple

from hetnet.distributed.protocol import Stat, means_of
from hetnet.rollouts.collector import COST_SPREAD
from hetnet.settings.bounds import multiplier_name
from hetnet.settings.config import Config
from hetnet.settings.schedules import Steering

INTEGRAL_GAIN, PROPORTIONAL_GAIN, DERIVATIVE_GAIN = 0.05, 0.3, 1.5
ERROR_SMOOTHING, SIZE_SMOOTHING = 0.2, 0.05
WIDEST = math.log(1000)  # how far the integral may go either way, so that it comes back in time
# Aimed at the bound itself, half of all runs would end above it. The margin is what this share of the reward buys.
# It also keeps a multiplier from falling to nothing while the policy is still on its way towards the bound.
REWARD_FOR_MARGIN = 0.01


class Control(NamedTuple):
    multiplier: float
    scale: float  # the multiplier at which the cost varies as much as a reward is large
    integral: float = 0.0
    error: float = 0.0
    square: float = 0.0  # the running mean of the excess squared


def regulate_multipliers(steering: Steering, stat: Stat, config: Config, progress: float) -> Steering:
    """A multiplier is 0 until a batch has had both a reward and a cost that varies."""
    means, controls = means_of(stat.get("figures", {})), dict(steering.controls)
    for name, bound in config.bounds.items():
        key, reward_size = multiplier_name(name), means.get("reward_size")
        spread, episodes = means.get(f"{COST_SPREAD}{name}"), stat.get(f"given:info/{name}")
        if not (reward_size and math.isfinite(reward_size)):
            reward_size = 0.0
        if key not in controls:
            if reward_size and spread and math.isfinite(spread):
                controls[key] = list(Control(reward_size / spread, reward_size / spread))
        elif episodes and progress >= config.warmup:  # before that, the actor cannot respond
            control, cost = Control(*controls[key]), stat[f"total:info/{name}"] / episodes
            steps = 1 if bound.reduction == "mean" else stat["episode_steps"] / stat["episodes"]
            if math.isfinite(cost):
                # Not the multiplier itself: a low one would widen the margin, and so make the next one high.
                price = control.scale * math.exp(control.integral)
                margin = REWARD_FOR_MARGIN * reward_size * steps / price if bound.most else 0.0
                excess = cost - bound.most + margin
                controls[key] = list(_controlled(control, excess, 1 - progress))
    return steering._replace(controls=controls)


def _controlled(control: Control, excess: float, pace: float) -> Control:
    """`pace` falls with the learning rate, since the policy follows ever more slowly."""
    square = control.square + SIZE_SMOOTHING * (excess**2 - control.square) if control.square else excess**2
    relative = excess / math.sqrt(square) if square else 0.0
    error = control.error + ERROR_SMOOTHING * (relative - control.error)
    integral = min(WIDEST, max(-WIDEST, control.integral + INTEGRAL_GAIN * pace * relative))
    exponent = integral + PROPORTIONAL_GAIN * error + DERIVATIVE_GAIN * (error - control.error)
    return Control(control.scale * math.exp(exponent), control.scale, integral, error, square)
