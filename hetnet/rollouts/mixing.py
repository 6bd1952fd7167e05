"""Teams whose agents are played by different runs, and still hear each other.

Each run's actor computes the whole team, with the others' messages in the place of its own. A round's messages depend
on the rounds before, so each actor starts the step again for each round, under the same noise.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from hetnet.communication.interventions import Foreign, Messages
from hetnet.networks.actor import Actor, Memory
from hetnet.rollouts.lineup import Lineup
from hetnet.rollouts.opponents.players import RandomPlayer
from hetnet.rollouts.scripts import ActionFilter, Controller
from hetnet.settings.config import Config
from hetnet.settings.scenario import RANDOM, is_script
from hetnet.storage.saved_actors import TrainedActor, read_actor
from hetnet.system.errors import BadInputError
from hetnet.system.randomness import rewinding
from hetnet_envs.interface import Observation
from hetnet_envs.support.records import map_tensors
from hetnet_envs.team import Team
from hetnet_envs.wrappers.key_order import KeyOrder


class _Emitted(Exception):
    """The round that was wanted has been reached."""


class Member:
    """Plays some of a team's agents. This base sends no messages."""

    rounds = 0

    def __init__(self, name: str, player: Controller | RandomPlayer) -> None:
        self.name, self._player = name, player

    def reset(self, num_envs: int) -> None:
        self._player.reset(num_envs)

    def restart(self, which: Tensor) -> None:
        if isinstance(self._player, Controller):
            self._player.after_step(which)

    def act(self, observation: Observation, own: Tensor, said: Sequence[Messages], greedy: bool) -> list[Tensor]:
        """Actions for the whole team, of which those count where `own` `[envs, agents]` is true."""
        return self._player.act(observation._replace(active=observation.present() & own))

    def emit(self, observation: Observation, own: Tensor, said: Sequence[Messages]) -> Messages:
        """The messages of the round after those that have been `said`."""
        raise NotImplementedError


class ActorMember(Member):
    memory: Memory
    action_filter: ActionFilter | None = None

    def __init__(self, name: str, actor: Actor, order: KeyOrder | None = None) -> None:
        self.name, self.actor, self.order, self.rounds = name, actor, order, actor.method.rounds

    @classmethod
    def of(cls, name: str, trained: TrainedActor, team: Team, device: torch.device) -> "ActorMember":
        order = KeyOrder(team, trained.team)
        return cls(name, trained.actor_for(order.team, device), order)

    def reset(self, num_envs: int) -> None:
        self.memory = self.actor.initial_memory(num_envs)
        if self.action_filter:
            self.action_filter.reset(num_envs)

    def restart(self, which: Tensor) -> None:
        """The observation's `new_life` clears the memory."""

    def act(self, observation: Observation, own: Tensor, said: Sequence[Messages], greedy: bool) -> list[Tensor]:
        seen = self.order.observation(observation) if self.order else observation
        actions, self.memory = self.actor.act(seen, self.memory, greedy, foreign=foreign(said[: self.rounds], own))[:2]
        actions = self.order.actions(actions) if self.order else actions
        if self.action_filter:
            return self.action_filter.apply(observation._replace(active=observation.present() & own), actions)[0]
        return actions

    def emit(self, observation: Observation, own: Tensor, said: Sequence[Messages]) -> Messages:
        emitted: list[Messages] = []

        def stop_there(messages: Messages) -> None:
            if messages.round == len(said):
                emitted.append(messages)
                raise _Emitted

        seen = self.order.observation(observation) if self.order else observation
        with rewinding(own.device), suppress(_Emitted):
            self.actor.act(seen, self.memory, foreign=foreign(said, own), intervention=stop_there)
        return emitted[0]


def foreign(said: Sequence[Messages], own: Tensor) -> list[Foreign] | None:
    return [Foreign(messages.content, messages.sent, ~own) for messages in said] or None


@torch.no_grad()
def exchange(members: Sequence[tuple[Member, Tensor]], observation: Observation, rounds: int) -> list[Messages]:
    """The first `rounds` of messages, from members that are each given with the `[envs, agents]` that it plays."""
    said: list[Messages] = []
    for round in range(min(rounds, max(member.rounds for member, _ in members))):
        talking = [
            (member, own, member.emit(observation, own, said)) for member, own in members if round < member.rounds
        ]
        (first, _, merged), sent = talking[0], torch.zeros_like(observation.new_life)
        for member, own, messages in talking:
            if (messages.content.shape, messages.binary) != (merged.content.shape, merged.binary):
                raise BadInputError(
                    f"{first.name} and {member.name} cannot hear each other: in round {round}, one sends "
                    f"{_form(merged)} and the other {_form(messages)}"
                )
            rows = own.view(*own.shape, *[1] * (merged.content.dim() - 2))
            merged = merged._replace(content=messages.content.where(rows, merged.content))
            sent = sent | (own & messages.sent)
        said.append(merged._replace(sent=sent))
    return said


def _form(messages: Messages) -> str:
    return f"{' x '.join(map(str, messages.content.shape[2:]))} {'bits' if messages.binary else 'numbers'}"


def merge_actions(team: Team, which: Tensor, chosen: Sequence[Tensor], others: Sequence[Tensor]) -> list[Tensor]:
    """`chosen` for the `[envs, agents]` where `which` is true, and else the `others`."""
    flags = [which[:, members, None] for members in team.slices]
    return map_tensors(lambda where, new, old: torch.where(where, new.to(old), old), flags, list(chosen), list(others))


def first_half(team: Team) -> list[str]:
    """Where a mixed team is split: after its first class, or if it has only one, in the middle."""
    origins = [kind.origin for kind in team.classes for _ in kind.agents]
    if len(origins) < 2:
        raise BadInputError("a team of one agent cannot be mixed")
    return team.agents[: origins.count(origins[0]) if len(set(origins)) > 1 else len(origins) // 2]


def make_member(name: str, setting: str, team: Team, config: Config, device: torch.device, lineup: Lineup) -> Member:
    """From `random`, a script's name, or a run."""
    if name == RANDOM:
        return Member(name, RandomPlayer(team, team, device))
    if is_script(name):
        return Member(name, Controller(team, f"the controller {name}", lineup.script(name, setting, name)))
    if not Path(name).exists():
        raise BadInputError(f"{setting} names {name}, but there is no such run")
    trained = read_actor(name, config, lineup.parts, lineup.trust_code)
    if trained.has_scaled_observations:
        raise BadInputError(
            f"{name} cannot play in a mixed team, since its NormalizeObservation has its own statistics"
        )
    member = ActorMember.of(name, trained, team, device)
    if trained.config.action_filter != config.action_filter:  # the environment applies that one to all
        member.action_filter = lineup.action_filter(trained.config.action_filter, team, name)
    return member
