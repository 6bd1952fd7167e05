"""From settings to an algorithm with its actor and critic."""

from typing import NamedTuple

from hetnet.algorithms.algorithm import Algorithm
from hetnet.communication.methods.method import Method
from hetnet.networks.actor import Actor, ActorParts
from hetnet.networks.critics.critic import Critic
from hetnet.networks.encoders import Encoder
from hetnet.settings.config import Config
from hetnet.settings.plugins import build, find_plugin
from hetnet.system.errors import BadInputError
from hetnet_envs.team import Team


class Plugins(NamedTuple):
    """The classes behind the settings of these names."""

    model: type[Method]
    algo: type[Algorithm]
    critic: type[Critic]
    encoder: type[Encoder]

    @property
    def parts(self) -> ActorParts:
        return ActorParts(self.model, self.encoder, self.algo.head)


def find_plugins(config: Config, untrusted: frozenset[str] = frozenset(), **given: type | str | None) -> Plugins:
    """What is `given` wins over `config`. The `untrusted` settings may name only what is built in."""
    return Plugins(
        *(
            find_plugin(name, given.get(name) or getattr(config, name), name not in untrusted)
            for name in Plugins._fields
        )
    )


def assemble(team: Team, plugins: Plugins, config: Config) -> Algorithm:
    if reason := plugins.algo.refusal(team, config):
        raise BadInputError(f"algo {config.algo} {reason}")
    actor = Actor(team, plugins.parts, config)
    actor.detach_gap = config.detach_gap

    def make_critic() -> Critic:
        return build("critic", plugins.critic, config, team, actor.method.output_size, config, actor.make_encoder)

    return build("algo", plugins.algo, config, actor, make_critic, config)
