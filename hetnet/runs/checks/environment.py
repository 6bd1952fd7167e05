"""`check_run`: build the environment and the networks, and try them, before any worker starts."""

import time
from contextlib import suppress
from typing import Any

import torch
from gymnasium import spaces

from hetnet import ops
from hetnet.algorithms.algorithm import Algorithm
from hetnet.evaluation.opening import one_env_per_process, opened
from hetnet.evaluation.random_play import score_random_play
from hetnet.networks.heads import ActionHead
from hetnet.networks.transfer import load_actor
from hetnet.rollouts.environment import adapter_of, require_learners, wrapper_statistics
from hetnet.rollouts.info_metrics import InfoMetrics, wanted_infos
from hetnet.rollouts.lineup import Lineup, Scripts, given_scripts
from hetnet.rollouts.partners import Partnered
from hetnet.rollouts.scripts import Controller
from hetnet.runs.assembly import assemble, find_plugins
from hetnet.runs.checks.blame import blaming
from hetnet.runs.checks.memory import replay_bytes, require_memory, require_memory_for_task
from hetnet.runs.checks.plugins import check_networks
from hetnet.runs.checks.task import check_task
from hetnet.runs.checks.updates import check_updates
from hetnet.runs.resume import Plan
from hetnet.settings.config import Config, check_together
from hetnet.settings.plugins import name_of
from hetnet.storage.plain_data import to_plain
from hetnet.storage.wandb_mirror import require_wandb
from hetnet.system.devices import require_device, worker_device
from hetnet.system.errors import BadInputError, warn
from hetnet.system.user_code import user_code
from hetnet_envs.adapters.gymnasium_batch import GymnasiumBatch
from hetnet_envs.adapters.pettingzoo_batch import PettingZooBatch
from hetnet_envs.interface import Observation, TeamEnv, Transition, require_new_life_flags
from hetnet_envs.registry import Factory
from hetnet_envs.support.errors import EnvironmentFault
from hetnet_envs.support.pulse import pulse
from hetnet_envs.tasks import TASKS
from hetnet_envs.team import Team
from hetnet_envs.wrappers.on_cpu import OnCpu
from hetnet_envs.wrappers.wrapper import layers

LONG_WAIT = 0.01  # seconds a step
PROBE_EPISODES, PROBE_STEPS, PROBE_SECONDS = 8, 300, 1.0


def check_env(env: Factory | str, steps: int = 200, **settings: Any) -> Team:
    """Play `steps` untrained steps, and raise whatever training would. Returns the team it found.

    `settings` are those of `Config`, such as `env_args`, `classes` and `comm_range`.
    """
    plan = Plan(Config(**settings | {"env_name": name_of("env_name", env)}))
    team = check_run(plan, env, given_scripts(settings), steps).team
    assert team is not None
    return team


def check_run(
    plan: Plan,
    env: Factory | str | None,
    scripts: Scripts,
    steps: int = 1,
    probing: bool = False,
    **classes: Any,
) -> Plan:
    """Returns the plan with its `team`. `probing` also finds `pays_late` and `random_play`, in up to 3 seconds."""
    config = plan.config
    check_together(config)
    require_device(config.device)
    if config.wandb_project:
        require_wandb()
    ops.loaded()  # a wrong choice of kernels is not to be blamed on a plug-in
    with user_code("importing the run's classes", config.worker_timeout, starting=True):
        plugins = find_plugins(config, plan.untrusted, **classes)
    require_memory_for_task(config)
    source, trusted = env or config.env_name, "env_name" not in plan.untrusted
    start, lineup = plan.start(scripts), Lineup(plugins.parts, scripts, config.trust_code)
    options = config.reset_options(start.progress, start.steering.options)
    count = 1 if one_env_per_process(config) else 2
    # A user's simulator may run on a GPU alone. The networks are tried on the CPU, where their results repeat exactly.
    device = worker_device("cpu" if config.env_name in TASKS else config.device)
    with opened("checking the run", config, source, count, trusted, options, lineup, device, start.team) as made:
        envs = made if device.type == "cpu" else OnCpu(made, device)
        _warn_of_text_and_wrappers(envs)
        require_learners(envs, config)
        for percent in range(101 if config.curriculum else 0):  # a value that is refused must not end the run halfway
            envs.set_options(config.reset_options(percent / 100, {}))
        if options:
            envs.set_options(options)
        require_memory(config, envs.team, plugins)
        with blaming(config, plugins, "cannot be built"):
            algorithm = assemble(envs.team, plugins, config)
        require_memory(config, envs.team, plugins, algorithm)
        if saved := plan.resumed or plan.loaded:
            load_actor(algorithm.actor, saved.weights, saved.team)
        envs.wants_state, envs.wants_infos = algorithm.reads_state, wanted_infos(envs, config.reductions)
        algorithm.scalars.update(start.steering.scalars)
        try:
            with algorithm.scalars.standing_in(bool(config.callbacks)):
                check_task(layers(envs)[-1])
                observation = envs.reset(0)
                _require_shapes(envs, observation, 0)
                check_networks(algorithm, plugins, observation)
                if replay := replay_bytes(algorithm, observation):
                    require_memory(config, envs.team, plugins, algorithm, replay)
                _play(envs, algorithm, observation, steps)
                check_updates(algorithm, plugins, envs)
                if name := config.baseline:
                    _try_controller(
                        envs, Controller(envs.team, f"the baseline {name}", lineup.script(name, "baseline"))
                    )
        except EnvironmentFault as error:
            raise BadInputError(str(error)) from error
        if config.partners:
            _try_partners(Partnered(envs, config, torch.device("cpu"), lineup), algorithm)
        to_plain(envs.team.to_data(), "the team")
        to_plain(envs.state_dict(), "the environment's state_dict()")
        to_plain(algorithm.state_dict(), "the networks' state_dict()")
        to_plain(algorithm.worker_state(), "the algorithm's worker_state()")
        if probing:
            plan = plan._replace(pays_late=_pays_late(envs, algorithm))
            plan = plan._replace(random_play=score_random_play(envs, config.total_steps))
        return plan._replace(team=envs.team)


def _warn_of_text_and_wrappers(env: TeamEnv) -> None:
    adapter = adapter_of(env)
    if adapter and (keys := adapter.text_keys()):
        warn(f"training without the text in the observations: {', '.join(keys)}")
    if wrapper_statistics(env).scales_rewards:
        warn(
            "returns are in the moving units of the environment's NormalizeReward; leave that wrapper out, "
            "since training scales rewards by itself"
        )


@torch.no_grad()
def _play(env: TeamEnv, algorithm: Algorithm, observation: Observation, steps: int) -> None:
    memory = algorithm.actor.initial_memory(env.num_envs)
    infos = InfoMetrics(env, torch.device("cpu"), algorithm.settings.reductions)
    for step in range(1, steps + 1):
        decision = algorithm.actor.act(observation, memory)
        began, computed = time.monotonic(), time.process_time()
        transition = env.step(decision.actions)
        if step == 1 and not (algorithm.settings.threaded_envs or one_env_per_process(algorithm.settings)):
            _hint_at_threads(env, time.monotonic() - began, time.process_time() - computed)
        pulse()
        observation, memory = transition.observation, decision.memory
        _require_shapes(env, observation, step, transition)
        require_new_life_flags(transition)
        infos.add(transition)


def _try_partners(env: Partnered, algorithm: Algorithm) -> None:
    if algorithm.head is not ActionHead:
        raise BadInputError(f"partners needs an algorithm such as ppo, but algo is {algorithm.settings.algo}")
    env.check(algorithm.actor)


def _try_controller(env: TeamEnv, controller: Controller) -> None:
    """For about an episode, so that a mistake shows now and not at the first evaluation."""
    observation, deadline = env.reset(0), time.monotonic() + PROBE_SECONDS
    controller.reset(env.num_envs)
    for _ in range(PROBE_STEPS):
        transition = env.step(controller.act(observation))
        controller.after_step(transition.done)
        observation = transition.observation
        if transition.done.any() or time.monotonic() > deadline:
            return
        pulse()


@torch.no_grad()
def _pays_late(env: TeamEnv, algorithm: Algorithm) -> bool:
    """Whether untrained play meets a reward for an agent that has terminated.

    Training would notice too, but only after a batch of wrong credit, which can be enough to fix a policy for good.
    """
    if not isinstance(adapter := adapter_of(env), PettingZooBatch) or len(env.team.agents) == 1:
        return False
    late, actor, deadline = adapter.credit_late_rewards(), algorithm.actor, time.monotonic() + PROBE_SECONDS
    with suppress(Exception):  # a simulator that fails now and then is for the workers' supervision
        observation, memory, episodes = env.reset(0), actor.initial_memory(env.num_envs), 0
        for _ in range(PROBE_STEPS):
            if late.seen or episodes >= PROBE_EPISODES or time.monotonic() > deadline:
                break
            actions, memory = actor.act(observation, memory)[:2]
            transition = env.step(actions)
            observation, episodes = transition.observation, episodes + int(transition.done.sum())
            pulse()
    return late.seen


def _hint_at_threads(env: TeamEnv, seconds: float, computing: float) -> None:
    wait = (seconds - computing) / env.num_envs
    if isinstance(adapter_of(env), PettingZooBatch | GymnasiumBatch) and wait > LONG_WAIT and seconds > 10 * computing:
        print(f"Hint: the environment seems to wait {wait * 1000:.0f} ms a step; --threaded_envs steps several at once")


def _require_shapes(env: TeamEnv, observation: Observation, step: int, transition: Transition | None = None) -> None:
    """For batched environments of the user's own, which no adapter checks."""
    team, envs = env.team, env.num_envs
    by_agent = (envs, len(team.agents))
    if len(observation.features) != len(team.classes):
        raise EnvironmentFault(f"features at step {step} must hold one tensor for each of the team's classes")
    expected: dict[str, tuple[torch.Tensor, tuple[int, ...], torch.dtype]] = {}
    for kind, flat in zip(team.classes, observation.features, strict=True):
        size = spaces.flatdim(kind.observation_space)
        expected[f"the features of {kind.name}"] = flat, (envs, len(kind.agents), size), torch.float32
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
