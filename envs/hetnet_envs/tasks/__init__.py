"""The built-in tasks. A new one is a folder with its `options.py` and `rules.py`, and a line in `TASKS`.

Rules are named and not imported, so that `--help` can list the options without loading torch.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from hetnet_envs.support.errors import explain, refuse_unknown
from hetnet_envs.tasks.fire_commander.options import FireCommanderOptions
from hetnet_envs.tasks.foraging.options import ForagingOptions
from hetnet_envs.tasks.grid_options import GridTeamOptions
from hetnet_envs.tasks.options import TaskOptions
from hetnet_envs.tasks.particles.options import ParticleOptions, SpreadOptions
from hetnet_envs.tasks.predator_capture.options import PredatorPreyOptions
from hetnet_envs.tasks.swarm_rescue.options import SwarmOptions
from hetnet_envs.tasks.traffic_junction.options import TrafficJunctionOptions
from hetnet_envs.tasks.warehouse.options import WarehouseOptions


class TaskEntry(NamedTuple):
    options: type[TaskOptions]
    rules: str  # under this package: what makes the task from its options, num_envs and a device


TASKS = {
    "predator_capture": TaskEntry(GridTeamOptions, "predator_capture.rules:PredatorCapture"),
    "predator_prey": TaskEntry(PredatorPreyOptions, "predator_capture.rules:predator_prey"),
    "fire_commander": TaskEntry(FireCommanderOptions, "fire_commander.rules:FireCommander"),
    "traffic_junction": TaskEntry(TrafficJunctionOptions, "traffic_junction.rules:TrafficJunction"),
    "simple_spread": TaskEntry(SpreadOptions, "particles.rules:Spread"),
    "simple_speaker_listener": TaskEntry(ParticleOptions, "particles.rules:SpeakerListener"),
    "swarm_rescue": TaskEntry(SwarmOptions, "swarm_rescue.rules:SwarmRescue"),
    "lbf": TaskEntry(ForagingOptions, "foraging.rules:Foraging"),
    "rware": TaskEntry(WarehouseOptions, "warehouse.rules:Warehouse"),
}
TASK_OPTIONS = {name: entry.options for name, entry in TASKS.items()}
JAXMARL = "jaxmarl/"  # how the names of that package's environments start


def task_options(task: str, given: Mapping[str, Any]) -> TaskOptions:
    """Check `given` against what the task declares, and fill in its defaults."""
    declared = TASK_OPTIONS[task]
    refuse_unknown(given, declared.model_fields, f"{task} option")
    try:
        return declared(**given)
    except ValidationError as error:
        raise explain(error, declared, given) from None


def is_batched(env_name: str) -> bool:
    """Whether the name is known to step all its environments at once."""
    return env_name in TASKS or env_name.startswith(("vmas/", JAXMARL)) or env_name.endswith(".py")


def forbids_talking(env_name: str) -> bool:
    """Whether it names Hanabi, or another of PettingZoo's card and board games."""
    return "hanabi" in env_name.lower() or env_name.startswith(("classic/", "pettingzoo.classic"))
