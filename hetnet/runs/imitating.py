"""The start of a run with `--imitate`: the clone is made in the master, and the workers then load it."""

import time

import torch
from torch import Tensor

from hetnet.evaluation.episodes import EvalSetup
from hetnet.evaluation.opening import one_env_per_process, opened
from hetnet.imitation.cloning import clone_episodes
from hetnet.imitation.dagger import NUM_ENVS, clone_controller
from hetnet.imitation.datasets import read_dataset
from hetnet.networks.heads import ActionHead
from hetnet.networks.transfer import ACTOR, load_actor
from hetnet.rollouts.lineup import Lineup, Scripts
from hetnet.rollouts.scripts import Controller
from hetnet.runs.assembly import Plugins, assemble
from hetnet.runs.exploring import widen_deviations
from hetnet.runs.resume import Plan
from hetnet.settings.scenario import is_script
from hetnet.system.devices import worker_device
from hetnet.system.errors import BadInputError
from hetnet.system.identity import derive_seeds
from hetnet_envs.registry import Factory
from hetnet_envs.support.errors import EnvironmentFault
from hetnet_envs.tasks import TASKS
from hetnet_envs.wrappers.on_cpu import OnCpu


def make_clone(plan: Plan, env: Factory | str | None, scripts: Scripts, plugins: Plugins) -> dict[str, Tensor]:
    """The actor's weights, under their names among an algorithm's. `check_run` must have passed."""
    config, name, began = plan.config, str(plan.config.imitate), time.monotonic()
    if plugins.algo.head is not ActionHead:
        raise BadInputError(f"imitate needs a policy that gives probabilities, as under ppo, but algo is {config.algo}")
    lineup, options = Lineup(plugins.parts, scripts, config.trust_code), config.reset_options(0, {})
    count = 1 if one_env_per_process(config) else min(NUM_ENVS, config.num_envs)
    device = worker_device("cpu" if config.env_name in TASKS else config.device)
    for_weights, for_envs = derive_seeds(config.seed, 0, 0, 0, 0, count=2)  # a key that no worker or evaluation has
    print(f"Cloning {name}", flush=True)
    with opened("cloning", config, env or config.env_name, count, True, options, lineup, device, plan.team) as made:
        torch.default_generator.manual_seed(for_weights)
        envs, actor = made if device.type == "cpu" else OnCpu(made, device), assemble(made.team, plugins, config).actor
        if plan.loaded:
            load_actor(actor, plan.loaded.weights, plan.loaded.team)
        try:
            with actor.scalars.standing_in(bool(config.callbacks)):
                if is_script(name):
                    controller = Controller(envs.team, f"the controller {name}", lineup.script(name, "imitate"))
                    source = f"{clone_controller(actor, controller, envs, config, for_envs // 2):,} environment steps"
                else:
                    clone_episodes(actor, data := read_dataset(name, envs.team), config)
                    source = f"{len(data.episodes()):,} episodes of {len(data.step):,} steps in all"
                widen_deviations(EvalSetup(envs, actor, torch.device("cpu"), config, lineup), for_envs)
        except EnvironmentFault as error:
            raise BadInputError(str(error)) from error
    print(f"Cloned in {time.monotonic() - began:.0f} s, from {source}", flush=True)
    return dict(actor.state_dict(prefix=ACTOR))
