"""What is checked before any worker starts or any folder is made."""

from contextlib import closing
from typing import Any

import torch
from gymnasium import spaces

from hetnet.policies.critics import reads_state
from hetnet.policies.method import Method
from hetnet.policies.methods import find_method
from hetnet.policies.methods.hetnet import head_size
from hetnet.policies.network import TeamNetwork
from hetnet.policies.transfer import load_weights
from hetnet.settings.config import Config, check_together
from hetnet.system.devices import require_device
from hetnet.system.errors import BadInputError
from hetnet.system.resources import machine_count, usable_memory
from hetnet.training.resume import Plan
from hetnet_envs.interface import Observation, TeamEnv, Transition
from hetnet_envs.registry import Factory, make
from hetnet_envs.support.errors import EnvironmentFault
from hetnet_envs.support.importing import import_path
from hetnet_envs.team import Team

GIGABYTE = 2**30
PROCESS_BYTES = 60 * 2**20  # of a worker, beyond what it shares with the fork server


def check_env(env: Factory | str, steps: int = 200, **settings: Any) -> Team:
    """Play `steps` untrained steps of two copies, and raise whatever training would. Returns the team it found.

    `settings` are those of `Config`, such as `env_args`, `classes` and `comm_range`.
    """
    return check_run(
        Plan(Config(**settings | {"env_name": env if isinstance(env, str) else import_path(env)})), env, None, steps
    )


def check_run(plan: Plan, env: Factory | str | None, model: type[Method] | None, steps: int = 1) -> Team:
    config = plan.config
    check_together(config)
    require_device(config.device)
    method = find_method(model or config.model, plan.trusts_model)
    source = env or config.env_name
    with (
        torch.random.fork_rng(devices=[]),
        closing(make(source, 2, options=config.env_args, classes=config.classes, trust_code=plan.trusts_env)) as copies,
    ):
        require_memory(config, copies.team)
        network = TeamNetwork(copies.team, method, config, config).requires_grad_(False)
        if start := plan.resumed or plan.loaded:
            load_weights(network, start.weights, start.team)
        copies.wants_state = network.critic.state is not None
        try:
            observation, memory = copies.reset(0), network.initial_memory(2)
            _require_shapes(copies, observation, 0)
            for step in range(1, steps + 1):
                decision = network.act(observation, memory)
                transition = copies.step(decision.actions)
                observation, memory = transition.observation, decision.memory
                _require_shapes(copies, observation, step, transition)
        except EnvironmentFault as error:
            raise BadInputError(str(error)) from error
        return copies.team


def _require_shapes(env: TeamEnv, observation: Observation, step: int, transition: Transition | None = None) -> None:
    """For batched environments of the user's own, which no adapter checks."""
    team, envs = env.team, env.num_envs
    by_agent = (envs, len(team.agents))
    if len(observation.features) != len(team.classes):
        raise EnvironmentFault(f"features at step {step} must hold one tensor for each of the team's classes")
    expected: dict[str, tuple[torch.Tensor, tuple[int, ...], torch.dtype]] = {
        f"the features of {kind.name}": (
            own,
            (envs, len(kind.agents), spaces.flatdim(kind.observation_space)),
            torch.float32,
        )
        for kind, own in zip(team.classes, observation.features, strict=True)
    }
    expected["new_life"] = observation.new_life, by_agent, torch.bool
    if transition is not None:
        expected["reward"] = transition.reward, by_agent, torch.float32
        expected["terminated"] = transition.terminated, by_agent, torch.bool
        expected["truncated"] = transition.truncated, by_agent, torch.bool
        expected["done"] = transition.done, (envs,), torch.bool
    for name, (tensor, shape, dtype) in expected.items():
        if tensor.shape != shape or tensor.dtype != dtype:
            raise EnvironmentFault(
                f"{name} at step {step} must be {dtype} of shape {list(shape)}, not {tensor.dtype} {list(tensor.shape)}"
            )
        if not tensor.isfinite().all():
            raise EnvironmentFault(f"{name} at step {step} must be finite, but there is NaN or infinity")


def rollout_bytes(config: Config, team: Team) -> float:
    """An estimate for one machine: what is recorded for a batch, and the graph of one update."""
    agents, width = len(team.agents), max(config.hid_size, config.num_heads * head_size(config))
    observed = sum(len(kind.agents) * spaces.flatdim(kind.observation_space) for kind in team.classes)
    if team.state_space is not None and reads_state(team, config):
        observed += spaces.flatdim(team.state_space)
    pair_size = width if config.model == "magic" or (config.use_binary and config.lossy_comm) else 5 * config.num_heads
    pairs = 0 if config.model == "independent" else agents * agents * pair_size * config.comm_passes
    graph = agents * width * (16 + 5 * config.comm_passes) + pairs + 2 * observed
    recorded = 3 * observed + 4 * agents * width
    in_graph = 1 if config.algo == "a2c" else 1 / config.minibatches
    return 4 * config.batch_steps / machine_count() * (recorded + graph * max(in_graph, 1 / config.rollout_steps))


def require_memory(config: Config, team: Team) -> None:
    needed, place = rollout_bytes(config, team), "of memory"
    if config.device == "cpu":
        needed, available = needed + config.nprocesses * PROCESS_BYTES, usable_memory()
    else:
        gpus = min(config.nprocesses, torch.cuda.device_count()) if config.device == "cuda" else 1
        available, place = gpus * torch.cuda.get_device_properties(config.device).total_memory, "of GPU memory"
    if needed > available:
        raise BadInputError(
            f"num_envs {config.num_envs:,} by rollout_steps {config.rollout_steps:,}, with {len(team.agents)} agents "
            f"and {config.nprocesses} workers, needs about {needed / GIGABYTE:,.1f} GB {place}, but "
            f"{available / GIGABYTE:,.1f} GB is available; lower one of them"
        )
