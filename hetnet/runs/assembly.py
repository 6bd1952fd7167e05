"""From settings to an algorithm with its actor and critic."""

from typing import Any, NamedTuple

from hetnet.algorithms.algorithm import Algorithm
from hetnet.communication.methods.method import Method
from hetnet.networks.actor import Actor, ActorParts
from hetnet.networks.critics.critic import Critic
from hetnet.networks.encoders import Encoder
from hetnet.networks.heads import ActionHead
from hetnet.rollouts.reward_terms import RewardTerm, RewardTerms
from hetnet.settings.config import Config
from hetnet.settings.plugins import KINDS, build, find_plugin
from hetnet.settings.schedules import Clock, scalars_at
from hetnet.system.errors import BadInputError
from hetnet_envs.team import Team


class Plugins(NamedTuple):
    """The classes behind the settings of these names."""

    model: type[Method]
    algo: type[Algorithm]
    critic: type[Critic]
    encoder: type[Encoder]
    reward_terms: tuple[type[RewardTerm], ...]

    @property
    def parts(self) -> ActorParts:
        return ActorParts(self.model, self.encoder, self.algo.head)


def find_plugins(config: Config, untrusted: frozenset[str] = frozenset(), **given: Any) -> Plugins:
    """Classes that are `given` win over `config`. The `untrusted` settings may name only built-in classes."""
    named = {name: given.get(name) or getattr(config, name) for name in Plugins._fields}
    classes = {name: find_plugin(name, named[name], name not in untrusted) for name in KINDS}
    terms = [find_plugin("reward_terms", term, "reward_terms" not in untrusted) for term in named["reward_terms"]]
    return Plugins(**classes, reward_terms=tuple(terms))


def assemble(team: Team, plugins: Plugins, config: Config) -> Algorithm:
    if reason := plugins.algo.refusal(team, config):
        raise BadInputError(f"algo {config.algo} {reason}")
    if team.takes_turns and plugins.algo.head is not ActionHead:
        raise BadInputError(f"algo {config.algo} needs all agents to act at once, but these take turns; use ppo or a2c")
    actor = Actor(team, plugins.parts, config, scalars_at(config, team, Clock(0, 0.0)))
    actor.detach_gap = config.detach_gap

    def make_critic() -> Critic:
        return build("critic", plugins.critic, config, team, actor.method.output_size, config, actor.make_encoder)

    algorithm = build("algo", plugins.algo, config, actor, make_critic, config)
    algorithm.reward_terms = RewardTerms(team, config, plugins.reward_terms)
    actor.scalars.attach(algorithm)
    return algorithm
