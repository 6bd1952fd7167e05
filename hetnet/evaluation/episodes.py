"""Evaluation on fresh episodes."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.evaluation.intervals import is_tight
from hetnet.evaluation.opening import one_copy_in_a_process, opened
from hetnet.evaluation.policy import Policy, naming_changes
from hetnet.learning.info_tally import wanted_infos, warn_of_missing
from hetnet.learning.tally import EpisodeTally, results, step_traffic
from hetnet.playing.players import given_scripts
from hetnet.policies.actor import Actor, Decision
from hetnet.policies.channel.links import PAIR_BYTES
from hetnet.settings.config import Config, read_layer, still_decides
from hetnet.settings.groups import ChannelSettings, PlaySettings
from hetnet.settings.scenario import curriculum_at
from hetnet.system.errors import BadInputError
from hetnet.system.identity import derive_seeds
from hetnet.system.watchdog import hurried
from hetnet_envs.interface import TeamEnv
from hetnet_envs.registry import Factory
from hetnet_envs.support.errors import refuse_unknown
from hetnet_envs.support.pulse import pulse
from hetnet_envs.tasks import TASKS, is_batched, task_options
from hetnet_envs.team import Team

MAY_DIFFER = (
    *("env_args", "classes", "sides", "eval_max_steps", "worker_timeout"),
    *PlaySettings.model_fields,
    *ChannelSettings.model_fields,
)
MAX_EPISODES = 10**7
BATCHED_COPIES, LOOPED_COPIES = 500, 16
EVALUATION_BYTES, AGENT_BYTES = 2**28, 4096  # roughly


class EvalStep(NamedTuple):
    """One step of all copies, just before it is taken."""

    first_episode: int  # the number of the episode in copy 0
    step: int
    counted: Tensor  # [envs] bool: the copy is still in an episode that counts
    decision: Decision


class EvalSetup(NamedTuple):
    """A policy set down in an environment."""

    env: TeamEnv
    actor: Actor
    device: torch.device
    max_steps: int
    info_metrics: Mapping[str, str]


class Wave(NamedTuple):
    rows: Tensor  # of `EpisodeTally.add`, one for each episode
    traffic: Tensor
    cut_off: int


class EvalResult(NamedTuple):
    summary: dict[str, Any]
    episodes: dict[str, Tensor]  # each episode's figures, [episodes]
    info_names: set[str]  # those that have appeared


@contextmanager
def open_evaluation(
    policy: Policy, episodes: int, env: Factory | str | None, changes: dict[str, Any], max_copies: int = BATCHED_COPIES
) -> Iterator[EvalSetup]:
    """The caller's random streams are left as they were, so that evaluating never changes training."""
    if isinstance(episodes, bool) or not isinstance(episodes, int) or not 1 <= episodes <= MAX_EPISODES:
        raise BadInputError(f"episodes is {episodes!r}, but must be a whole number from 1 to {MAX_EPISODES:,}")
    changes = read_layer(changes).settings
    refuse_unknown(changes, MAY_DIFFER, "evaluation setting")
    named = env or policy.trusted_env
    config: Config = Config(**policy.config.saved()).naming(named).replace(**changes)
    config = config.replace(opponents=config.fixed_opponents) if config.opponents else config
    max_copies = min(max_copies, batched_copies(config))
    if not is_batched(config.env_name):
        looped = max(LOOPED_COPIES, config.num_envs // config.nprocesses * config.threaded_envs)
        max_copies = 1 if one_copy_in_a_process(config) else min(max_copies, looped, config.num_envs)
    source, copies, lineup = named or config.env_name, min(episodes, max_copies), policy._lineup
    if "opponents" in changes:
        lineup = lineup._replace(scripts=given_scripts(changes["opponents"]))
    trained = {**policy._options, **curriculum_at(policy.config.curriculum, 1)}
    if config.env_name == policy.config.env_name:  # another name may well be a wrapper, which needs the same options
        trained = still_decides(trained, policy.config.saved(), config.saved())
    options = trained | curriculum_at(config.curriculum, 1)
    if trained and (unknown := [name for name in options if name not in trained]):
        logging.getLogger("hetnet").warning(
            "warning: curriculum names %s, but the run was trained with %s", ", ".join(unknown), ", ".join(trained)
        )
    with opened("the evaluation", config, source, copies, named is not None, options, lineup, policy.device) as made:
        _require_trained(policy.team, made.team)
        with naming_changes(policy.trained_options, config):
            actor = policy.actor_for(made.team, config)
        yield EvalSetup(made, actor, policy.device, config.eval_max_steps, config.info_metrics)


def batched_copies(config: Config) -> int:
    """Fewer of a large team, so that evaluating it takes no more memory than a small one."""
    if config.env_name not in TASKS:
        return BATCHED_COPIES
    options = task_options(config.env_name, config.env_args)
    size = options.copy_bytes() + options.team_size * (AGENT_BYTES + PAIR_BYTES * config.places(options.team_size))
    return max(1, min(BATCHED_COPIES, EVALUATION_BYTES // size))


def _require_trained(trained: Team, team: Team) -> None:
    untrained = {it.name for it in trained.classes} - {it.name for it in trained.only(trained.own_agents).classes}
    if trained.opponents and (
        classes := [it.name for it in team.only(team.own_agents).classes if it.name in untrained]
    ):
        raise BadInputError(f"the run has not trained {', '.join(classes)}; name a player for its side in opponents")


def team_under(policy: Policy, env: Factory | str | None, changes: dict[str, Any]) -> Team:
    """The team that the policy's environment has with these changes."""
    with open_evaluation(policy, 1, env, changes) as setup:
        return setup.env.team


@torch.no_grad()
def play_episodes(
    setup: EvalSetup,
    episodes: int,
    seed: int,
    greedy: bool,
    watch: Callable[[EvalStep], None] | None = None,
    seconds: float = 0.0,
) -> EvalResult:
    """Each copy plays one episode to its end, wave after wave. Taking the first to finish would favour short ones.

    For up to `seconds`, it plays more than `episodes`, until the intervals are tight.
    """
    env, device, began = setup.env, setup.device, time.monotonic()
    if isinstance(seed, bool) or not isinstance(seed, int) or seed < 0:
        raise BadInputError(f"seed is {seed!r}, but must be a whole number, at least 0")
    for_actions, for_envs = derive_seeds(seed, 0, 0, 0, count=2)  # a key that no worker has
    torch.default_generator.manual_seed(for_actions)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(for_actions)
    env.wants_infos = wanted_infos(env, setup.info_metrics)
    tally, waves, played = EpisodeTally(env, device, setup.info_metrics), list[Wave](), 0

    def wants_more() -> bool:
        after_next_wave = (time.monotonic() - began) * (1 + 1 / len(waves))
        return after_next_wave < seconds and not hurried() and not is_tight(_result(tally, waves).summary)

    while played < episodes or wants_more():
        count = env.num_envs if seconds else min(env.num_envs, episodes - played)
        waves.append(_play_wave(setup, tally, range(played, played + count), for_envs // 2, greedy, watch))
        played += count
    if cut_off := sum(wave.cut_off for wave in waves):
        logging.getLogger("hetnet").warning(
            "warning: %d episodes had not ended after %d steps (eval_max_steps) and count as they stood",
            cut_off,
            setup.max_steps,
        )
    return _result(tally, waves)


def _play_wave(
    setup: EvalSetup,
    tally: EpisodeTally,
    numbers: range,
    seed: int,
    greedy: bool,
    watch: Callable[[EvalStep], None] | None,
) -> Wave:
    env, actor, device = setup.env, setup.actor, setup.device
    observation, memory = env.reset(seed + numbers.start), actor.initial_memory(env.num_envs)
    counted = torch.arange(env.num_envs, device=device) < len(numbers)
    rows = traffic = torch.zeros((), dtype=torch.float64, device=device)
    tally.clear()
    for step in range(setup.max_steps):
        decision = actor.act(observation, memory, greedy, tracing=watch is not None)
        if watch:
            watch(EvalStep(numbers.start, step, counted, decision))
        transition = env.step(decision.actions)
        pulse()
        rows = torch.where(counted[:, None], tally.add(transition), rows)
        traffic = traffic + counted.double() @ step_traffic(decision.account.traffic, observation)
        observation, memory, counted = transition.observation, decision.memory, counted & ~transition.done
        if not counted.any():
            break
    return Wave(rows[: len(numbers)].cpu(), traffic.cpu(), int(counted.sum()))


def _result(tally: EpisodeTally, waves: list[Wave]) -> EvalResult:
    rows, traffic = torch.cat([wave.rows for wave in waves]), torch.stack([wave.traffic for wave in waves]).sum(0)
    each, summary = tally.named(rows), results(tally.sums(rows.sum(0), traffic))

    def with_errors(figures: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        """Each mean's standard error follows it."""
        extended = {}
        for name, value in figures.items():
            extended[name] = value
            if name in ("episode_steps", "team_return", "agent_return"):
                extended[f"{name}_sem"] = float(each[prefix + name].std() / len(rows) ** 0.5) if len(rows) > 1 else None
        return extended

    if sides := summary.get("sides"):
        summary["sides"] = {side: with_errors(figures, f"sides/{side}/") for side, figures in sides.items()}
    return EvalResult(with_errors(summary), each, tally.infos.seen)


def evaluate_policy(
    policy: Policy,
    episodes: int = 1000,
    env: Factory | str | None = None,
    *,
    seed: int = 0,
    greedy: bool = False,
    **changes: Any,
) -> dict[str, Any]:
    """Play fresh episodes and return their mean figures.

    `changes` are `env_args`, `opponents`, `info_metrics`, the channel's settings and the like.
    """
    with open_evaluation(policy, episodes, env, changes) as setup:
        result = play_episodes(setup, episodes, seed, greedy)
    warn_of_missing(setup.info_metrics, result.info_names)
    return result.summary
