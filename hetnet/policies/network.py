"""The whole team's network: encoders, a communication method, action heads and a critic."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from hetnet.policies.by_class import ByClass, join, split
from hetnet.policies.channel import Channel
from hetnet.policies.critics import Critic
from hetnet.policies.encoders import Encoder
from hetnet.policies.heads import ActionHead
from hetnet.policies.links import LinkRules
from hetnet.policies.method import Method
from hetnet.settings.groups import ChannelSettings, ModelSettings
from hetnet.system.errors import BadInputError
from hetnet_envs.interface import Observation
from hetnet_envs.spaces import ActionLayout
from hetnet_envs.support.records import map_tensors
from hetnet_envs.team import Team


class Memory(NamedTuple):
    """What a team carries from one step to the next."""

    hidden: Tensor  # [envs, agents, memory_size]
    last_actions: list[Tensor]  # for each class [envs, agents, features]


class Inputs(NamedTuple):
    """All that is needed to compute a stretch of steps again, given the first hidden state. `[time, envs, ...]`"""

    observation: Observation
    last_actions: list[Tensor]
    draws: list[Tensor]  # the channel's noise


class Outputs(NamedTuple):
    features: list[Tensor]  # for each class [time, envs, agents, features]
    distributions: list[Tensor]  # for each class, what its action head gives
    extra_log_prob: Tensor | None  # [time, envs, agents], of the method's own actions, such as gates
    extra_entropy: Tensor | None


class Decision(NamedTuple):
    """One step of acting. All but `actions` and `memory` have a time axis of 1."""

    actions: list[Tensor]  # for the environment
    memory: Memory
    samples: list[Tensor]
    inputs: Inputs
    outputs: Outputs
    channel: Channel


class TeamNetwork(nn.Module):
    def __init__(self, team: Team, method: type[Method], settings: ModelSettings, channel: ChannelSettings) -> None:
        super().__init__()
        self.team, self.last_action = team, settings.last_action
        self.rules = LinkRules(team, channel)
        self.encoders = ByClass(
            team,
            lambda kind: Encoder(
                kind.observation_space, settings, ActionLayout(kind.action_space).size * settings.last_action
            ),
        )
        try:
            self.method = method(team, settings, **settings.model_args)
        except TypeError as error:
            if not settings.model_args:
                raise
            raise BadInputError(f"{settings.model} refuses model_args {settings.model_args}: {error}") from error
        self.heads = ByClass(team, lambda kind: ActionHead(kind.action_space, self.method.output_size, settings.random))
        self.critic = Critic(team, self.method.output_size, settings)

    def initial_memory(self, num_envs: int) -> Memory:
        zeros = self.rules.reach.new_zeros
        return Memory(
            zeros(num_envs, len(self.team.agents), self.method.memory_size),
            [
                zeros(num_envs, n, head.size * self.last_action)
                for n, head in zip(self.team.counts, self.heads, strict=True)
            ],
        )

    def act(self, observation: Observation, memory: Memory, greedy: bool = False, tracing: bool = False) -> Decision:
        """Choose actions for one step."""
        observation, last_actions = map_tensors(lambda now: now[None], (observation, memory.last_actions))
        channel = self._channel(observation, None, greedy, tracing)
        outputs, hidden = self._run(observation, last_actions, memory.hidden, channel)
        heads = list(self.heads)
        samples = [head.sample(own, greedy) for head, own in zip(heads, outputs.distributions, strict=True)]
        remembered = memory.last_actions
        if self.last_action:
            remembered = [head.encode(sample[0]) for head, sample in zip(heads, samples, strict=True)]
        actions = [head.to_env(sample[0]) for head, sample in zip(heads, samples, strict=True)]
        inputs = Inputs(observation, last_actions, channel.draws)
        return Decision(actions, Memory(hidden, remembered), samples, inputs, outputs, channel)

    def foresee(self, observation: Observation, memory: Memory) -> Tensor:
        """The critic's values `[envs, agents]` at a step that is not taken."""
        observation, last_actions = map_tensors(lambda now: now[None], (observation, memory.last_actions))
        features: list[Tensor] = []
        if self.critic.kind != "separate":
            features, _ = self._features(observation, last_actions, memory.hidden, self._channel(observation, None))
        values: Tensor = self.critic(features, observation)
        return values[0]

    def replay(self, inputs: Inputs, hidden: Tensor) -> Outputs:
        """Compute recorded steps again with the present weights and the recorded noise."""
        channel = self._channel(inputs.observation, inputs.draws)
        return self._run(inputs.observation, inputs.last_actions, hidden, channel)[0]

    def score(self, outputs: Outputs, samples: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Each agent's log probability and entropy, `[time, envs, agents]`."""
        scores = [head.score(*own) for head, *own in zip(self.heads, outputs.distributions, samples, strict=True)]
        log_prob, entropy = (join(parts) for parts in zip(*scores, strict=True))
        if outputs.extra_log_prob is None or outputs.extra_entropy is None:
            return log_prob, entropy
        return log_prob + outputs.extra_log_prob, entropy + outputs.extra_entropy

    def _channel(
        self, observation: Observation, draws: list[Tensor] | None, greedy: bool = False, tracing: bool = False
    ) -> Channel:
        complete = self.rules.complete(observation)
        return Channel(self.rules(observation), observation.new_life.shape, complete, draws, greedy, tracing)

    def _features(
        self, observation: Observation, last_actions: list[Tensor], hidden: Tensor, channel: Channel
    ) -> tuple[list[Tensor], Tensor]:
        keep = (~observation.new_life).float()[..., None]
        extras: Sequence[Tensor | None] = [None] * len(last_actions)
        if self.last_action:
            extras = [own * kept for own, kept in zip(last_actions, split(keep, self.team), strict=True)]
        features, hidden = self.method(self.encoders(observation.features, extras), hidden, keep, channel)
        return features, hidden

    def _run(
        self, observation: Observation, last_actions: list[Tensor], hidden: Tensor, channel: Channel
    ) -> tuple[Outputs, Tensor]:
        features, hidden = self._features(observation, last_actions, hidden, channel)
        distributions = self.heads(features, observation.action_masks or [None] * len(features))
        log_prob, entropy = (own if isinstance(own, Tensor) else None for own in (channel.log_prob, channel.entropy))
        return Outputs(features, distributions, log_prob, entropy), hidden
