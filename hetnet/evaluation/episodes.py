"""Evaluation on fresh episodes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from hetnet import compiler
from hetnet.communication.interventions import Intervention
from hetnet.evaluation.intervals import is_tight
from hetnet.evaluation.opening import opened
from hetnet.evaluation.policy import Policy, naming_changes
from hetnet.evaluation.scripted import ScriptedPolicy
from hetnet.evaluation.sizing import BATCHED_ENVS, envs_that_fit, naming_lack_of_memory
from hetnet.evaluation.verdicts import judge_bounds
from hetnet.networks.actor import Actor, Decision, Memory, can_record
from hetnet.rollouts.episode_statistics import TRAFFIC, EpisodeStatistics, results, step_traffic
from hetnet.rollouts.info_metrics import wanted_infos, warn_of_missing
from hetnet.rollouts.lineup import Lineup
from hetnet.rollouts.scripts import Controller, Script, ScriptFault
from hetnet.settings.config import Config, read_layer
from hetnet.settings.groups import ChannelSettings, PlaySettings
from hetnet.system.errors import BadInputError, warn
from hetnet.system.identity import derive_seeds
from hetnet.system.randomness import rewinding
from hetnet.system.watchdog import hurried
from hetnet_envs.interface import Observation, TeamEnv, Transition
from hetnet_envs.registry import Factory
from hetnet_envs.support.errors import refuse_unknown
from hetnet_envs.support.pulse import pulse
from hetnet_envs.team import Team

MAY_DIFFER = (
    *("env_args", "classes", "sides", "eval_max_steps", "worker_timeout"),
    *PlaySettings.model_fields,
    *ChannelSettings.model_fields,
)
MAX_EPISODES = 10**7
UNRECORDED_STEPS = 30  # take about as long as recording one


class EvalStep(NamedTuple):
    """One step of all environments, just before it is taken."""

    first_episode: int  # the number of the episode in environment 0
    step: int
    counted: Tensor  # [envs] bool: the environment is still in an episode that counts
    observation: Observation
    actions: list[Tensor]
    decision: Decision | None  # None for a stand-in


class StandIn(Protocol):
    """Plays in the actor's place."""

    def reset(self, num_envs: int) -> None: ...

    def after_step(self, done: Tensor) -> None: ...

    def act(self, observation: Observation) -> list[Tensor]: ...


class EvalSetup(NamedTuple):
    """A policy's actor, with the environment that it is to be evaluated in."""

    env: TeamEnv
    actor: Actor
    device: torch.device
    config: Config
    lineup: Lineup
    stand_in: StandIn | None = None
    watch: Callable[[EvalStep], None] | None = None  # is shown each step
    watch_result: Callable[[EvalStep, Transition], None] | None = None  # and what came of it
    baseline: Controller | None = None  # plays the same episodes
    intervention: Intervention | None = None

    def with_baseline(self) -> "EvalSetup":
        if not (name := self.config.baseline):
            return self
        if self.lineup.find(self.config.baseline, "baseline") is None:
            warn(f"the run's baseline is left out; to import it, pass --baseline {name} or --trust_code")
            return self
        script = self.lineup.script(name, "baseline")
        return self._replace(baseline=Controller(self.env.team, f"the baseline {name}", script))


class Wave(NamedTuple):
    rows: Tensor  # of `EpisodeStatistics.add`, for one episode in each of the parallel environments
    traffic: Tensor
    truncated: int


class EvalResult(NamedTuple):
    summary: dict[str, Any]
    episodes: dict[str, Tensor]  # each episode's metrics, [episodes]
    info_names: set[str]  # the keys that the environment's infos have had


class _Acting:
    """Gives a step's actions, memory and traffic. Once that would pay, it runs as a recorded program."""

    def __init__(self, actor: Actor, greedy: bool) -> None:
        self.actor, self.greedy, self._calls = actor, greedy, 0
        self._programs = compiler.Programs() if can_record(actor) else None

    def __call__(self, observation: Observation, memory: Memory) -> tuple[list[Tensor], Memory, Tensor]:
        self._calls += 1
        if self._programs is None or self._calls <= UNRECORDED_STEPS:
            return self._act(observation, memory)
        actions, memory, traffic = self._programs.run("act", self._act, observation, memory)
        return [chosen.clone() for chosen in actions], memory, traffic  # an environment may keep its actions

    def _act(self, observation: Observation, memory: Memory) -> tuple[list[Tensor], Memory, Tensor]:
        decision = self.actor.act(observation, memory, self.greedy)
        return decision.actions, decision.memory, step_traffic(decision.record.traffic, observation)


@contextmanager
def open_evaluation(
    policy: Policy, episodes: int, env: Factory | str | None, changes: dict[str, Any], max_envs: int = BATCHED_ENVS
) -> Iterator[EvalSetup]:
    """The caller's random streams are left as they were, so that evaluating never changes training."""
    if isinstance(episodes, bool) or not isinstance(episodes, int) or not 1 <= episodes <= MAX_EPISODES:
        raise BadInputError(f"episodes is {episodes!r}, but must be a whole number from 1 to {MAX_EPISODES:,}")
    changes = read_layer(changes).settings
    refuse_unknown(changes, MAY_DIFFER, "evaluation setting")
    named = env or policy.trusted_env
    config: Config = Config(**policy.config.saved()).naming(named).replace(**changes)
    config = config.replace(opponents=config.fixed_opponents) if config.opponents else config
    num_envs = min(episodes, max_envs, envs_that_fit(config, policy.team))
    source, lineup = named or config.env_name, policy._lineup.with_given(changes)
    options, trained = policy.reset_options(config), (policy.team, policy.wrapper_statistics)
    opening = opened("the evaluation", config, source, num_envs, bool(named), options, lineup, policy.device, *trained)
    with naming_lack_of_memory(), opening as made:
        _require_trained(policy.team, made.team)
        with naming_changes(policy.trained.config, config):
            actor = policy.actor_for(made.team, config)
        yield EvalSetup(
            made, actor, policy.device, config, lineup, policy.stand_in_for(made.team), intervention=policy.intervention
        )


def _require_trained(trained: Team, team: Team) -> None:
    learners = {kind.name for kind in trained.only(trained.own_agents).classes}
    untrained = {kind.name for kind in trained.classes} - learners
    classes = [kind.name for kind in team.only(team.own_agents).classes if kind.name in untrained]
    if trained.opponents and classes:
        raise BadInputError(f"the run has not trained {', '.join(classes)}; name a player for its side in opponents")


def team_under(policy: Policy, env: Factory | str | None, changes: dict[str, Any]) -> Team:
    """The team that the policy's environment has with these changes."""
    with open_evaluation(policy, 1, env, changes) as setup:
        return setup.env.team


@torch.no_grad()
def play_episodes(setup: EvalSetup, episodes: int, seed: int, greedy: bool, seconds: float = 0.0) -> EvalResult:
    """Each environment plays one whole episode, wave after wave. Taking the first to end would favour short ones.

    For up to `seconds`, it plays more than `episodes`, until the intervals are tight.
    """
    env, device, began = setup.env, setup.device, time.monotonic()
    if isinstance(seed, bool) or not isinstance(seed, int) or seed < 0:
        raise BadInputError(f"seed is {seed!r}, but must be a whole number, at least 0")
    for_actions, for_envs = derive_seeds(seed, 0, 0, 0, count=2)  # a key that no worker has
    torch.default_generator.manual_seed(for_actions)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(for_actions)
    env.wants_infos = wanted_infos(env, setup.config.reductions)
    statistics, waves, played = EpisodeStatistics(env, device, setup.config.reductions), list[Wave](), 0
    acting, baseline_waves = _Acting(setup.actor, greedy), list[Wave]()
    as_baseline = setup._replace(stand_in=setup.baseline, watch=None, watch_result=None)

    def wants_more() -> bool:
        after_next_wave = (time.monotonic() - began) * (1 + 1 / len(waves))
        return (
            after_next_wave < seconds
            and not hurried()
            and not is_tight(_result(statistics, waves, setup.config).summary)
        )

    while played < episodes or wants_more():
        count = env.num_envs if seconds else min(env.num_envs, episodes - played)
        numbers = range(played, played + count)
        waves.append(_play_wave(setup, statistics, numbers, for_envs // 2, acting))
        if setup.baseline:
            with rewinding(device):  # the policy's result must not depend on having a baseline
                baseline_waves.append(_play_wave(as_baseline, statistics, numbers, for_envs // 2, acting))
        played += count
    if truncated := sum(wave.truncated for wave in waves):
        limit = setup.config.eval_max_steps
        warn(f"{truncated} episodes had not ended after {limit} steps (eval_max_steps) and count as they stood")
    result = _result(statistics, waves, setup.config)
    return _compared(result, _result(statistics, baseline_waves, setup.config)) if setup.baseline else result


def _play_wave(setup: EvalSetup, statistics: EpisodeStatistics, numbers: range, seed: int, acting: _Acting) -> Wave:
    env, actor, device = setup.env, setup.actor, setup.device
    observation, memory = env.reset(seed + numbers.start), actor.initial_memory(env.num_envs)
    counted = torch.arange(env.num_envs, device=device) < len(numbers)
    traffic = torch.zeros(len(TRAFFIC), dtype=torch.float64, device=device)
    rows = traffic.new_zeros(())
    statistics.clear()
    if setup.stand_in:
        setup.stand_in.reset(env.num_envs)
    for step in range(setup.config.eval_max_steps):
        decision = None
        if setup.stand_in:
            actions = setup.stand_in.act(observation)
        elif setup.watch or setup.intervention:
            decision = actor.act(observation, memory, acting.greedy, bool(setup.watch), intervention=setup.intervention)
            actions, memory = decision.actions, decision.memory
            traffic = traffic + counted.double() @ step_traffic(decision.record.traffic, observation)
        else:
            actions, memory, sent = acting(observation, memory)
            traffic = traffic + counted.double() @ sent
        now = EvalStep(numbers.start, step, counted, observation, actions, decision)
        if setup.watch:
            setup.watch(now)
        transition = env.step(actions)
        if setup.watch_result:
            setup.watch_result(now, transition)
        if setup.stand_in:
            setup.stand_in.after_step(transition.done)
        pulse()
        rows = torch.where(counted[:, None], statistics.add(transition), rows)
        observation, counted = transition.observation, counted & ~transition.done
        if not counted.any():
            break
    return Wave(rows[: len(numbers)].cpu(), traffic.cpu(), int(counted.sum()))


def _result(statistics: EpisodeStatistics, waves: list[Wave], config: Config) -> EvalResult:
    rows, traffic = torch.cat([wave.rows for wave in waves]), torch.stack([wave.traffic for wave in waves]).sum(0)
    per_episode, summary = statistics.named(rows), results(statistics.sums(rows.sum(0), traffic))

    def with_errors(metrics: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        """The metrics, with each mean followed by its standard error."""
        extended = {}
        for name, value in metrics.items():
            extended[name] = value
            if name in ("episode_steps", "team_return", "agent_return"):
                extended[f"{name}_sem"] = _standard_error(per_episode[prefix + name])
            elif name in statistics.count_names:
                extended[f"{name}_sem"] = _standard_error(per_episode[f"count/{name}"])
            elif name == "info":
                extended["info_sem"] = {}
                for key in value:
                    totals, counts = (per_episode[f"{kind}:{prefix}info/{key}"] for kind in ("total", "given"))
                    extended["info_sem"][key] = None if value[key] is None else _standard_error(totals[counts > 0])
        return extended

    if sides := summary.get("sides"):
        summary["sides"] = {side: with_errors(metrics, f"sides/{side}/") for side, metrics in sides.items()}
    summary = with_errors(summary)
    if config.constraints:
        summary["constraints"] = judge_bounds(summary, config.bounds)
    return EvalResult(summary, per_episode, statistics.infos.seen)


def _compared(own: EvalResult, baseline: EvalResult) -> EvalResult:
    """Adds the baseline's metrics, and the paired differences from them, in which an episode's luck cancels."""
    columns = {name: name for name in ("episode_steps", "team_return", "agent_return")}
    columns |= {"success_rate": "successes"} if own.summary["success_rate"] is not None else {}
    differences: dict[str, Any] = {}
    for name, column in columns.items():
        paired = own.episodes[column] - baseline.episodes[column]
        differences |= {name: float(paired.mean()), f"{name}_sem": _standard_error(paired)}
    unsent = ("bits_per_agent_step", "link_share")
    theirs = {name: value for name, value in baseline.summary.items() if name not in unsent}
    return own._replace(summary=own.summary | {"baseline": theirs, "over_baseline": differences})


def _standard_error(values: Tensor) -> float | None:
    return float(values.std() / len(values) ** 0.5) if len(values) > 1 else None


def play_until_tight(policy: Policy, seed: int, seconds: float) -> dict[str, Any]:
    """A run's own evaluation: `eval_episodes`, and for up to `seconds` more, until the intervals are tight."""
    least = policy.config.eval_episodes
    with open_evaluation(policy, MAX_EPISODES if seconds else least, None, {}) as setup:
        play = partial(play_episodes, episodes=least, seed=seed, greedy=False, seconds=seconds)
        try:
            return play(setup.with_baseline()).summary
        except ScriptFault as fault:
            if not policy.config.baseline:
                raise
            warn(f"evaluating with no baseline, since {fault}")
            return play(setup).summary


def evaluate_policy(
    policy: Policy | Script | str,
    episodes: int = 1000,
    env: Factory | str | None = None,
    *,
    seed: int = 0,
    greedy: bool = False,
    intervention: Intervention | None = None,
    **changes: Any,
) -> dict[str, Any]:
    """Play fresh episodes and return their mean metrics. `policy` may also be a controller, or "random".

    `changes` are `env_args`, `baseline`, `opponents`, `info_metrics`, the channel's settings and the like.
    """
    if not isinstance(policy, Policy):
        policy = ScriptedPolicy(policy, env, changes, "cpu")
    with open_evaluation(policy, episodes, env, changes) as setup:
        changed = setup._replace(intervention=intervention or setup.intervention)
        result = play_episodes(changed.with_baseline(), episodes, seed, greedy)
    warn_of_missing(setup.config, result.info_names)
    return result.summary
