"""`--partners`: in half of the environments, a frozen partner plays half of the team (Strouse et al., 2021)."""

from collections.abc import Sequence
from operator import itemgetter

import torch
from torch import Tensor

from hetnet.communication.interventions import Foreign, Messages
from hetnet.networks.actor import Actor, Memory
from hetnet.rollouts.lineup import Lineup
from hetnet.rollouts.mixing import ActorMember, Member, exchange, first_half, foreign, make_member, merge_actions
from hetnet.rollouts.opponents.pool import OpponentPool
from hetnet.settings.config import Config
from hetnet.settings.scenario import SELF_PLAY
from hetnet.system.errors import BadInputError
from hetnet.system.identity import worker_info
from hetnet.system.randomness import rewinding
from hetnet_envs.interface import Observation, TeamEnv, Transition
from hetnet_envs.support.records import map_tensors, where_rows
from hetnet_envs.wrappers.wrapper import Wrapper

EARLIER_SELVES = 3  # that play at a time


class Partnered(Wrapper):
    """Each partner has environments of its own. Which half it plays is drawn for each episode."""

    def __init__(self, inner: TeamEnv, config: Config, device: torch.device, lineup: Lineup) -> None:
        super().__init__(inner, inner.team)
        if self.team.sides:
            raise BadInputError("partners is for one team; with sides, use opponents")
        names = [
            name for name in dict.fromkeys(config.partners) for _ in range(EARLIER_SELVES if name == SELF_PLAY else 1)
        ]
        if config.num_envs < 2 * len(names):
            raise BadInputError(
                f"these partners need at least {2 * len(names)} environments, but num_envs is {config.num_envs}"
            )
        made = self._made = {
            name: make_member(name, "partners", self.team, config, device, lineup)
            for name in names
            if name != SELF_PLAY
        }
        self.pool = OpponentPool(self.team, [], config, device, lineup) if SELF_PLAY in names else None
        numbers = torch.arange(self.num_envs) + worker_info().share(config.num_envs).start  # among all workers'
        rows = [
            ((numbers % 2 == 0) & (numbers // 2 % len(names) == index)).nonzero().flatten().to(device)
            for index in range(len(names))
        ]
        self._rows = {index: envs for index, envs in enumerate(rows) if len(envs)}
        self._members: dict[int, Member] = {index: made[names[index]] for index in self._rows if names[index] in made}
        self._of_pool, self._snapshots = [index for index in self._rows if index not in self._members], 0
        self._has_partner = (numbers % 2 == 0).to(device)[:, None]
        half = first_half(self.team)
        self._first = torch.tensor([agent in half for agent in self.team.agents], device=device)
        self._moves: dict[int, list[Tensor]] = {}  # the partners' for the present step

    def check(self, actor: Actor) -> None:
        """Raises `BadInputError` unless every partner can play a step beside this actor."""
        observation, learner = self.inner.reset(0), ActorMember("this run", actor)
        own = self._first.expand_as(observation.new_life)
        for member in self._made.values():
            for either in (learner, member):
                either.reset(self.num_envs)
            member.act(observation, own, exchange([(learner, ~own), (member, own)], observation, member.rounds), False)

    def renew_pool(self, actor: Actor) -> None:
        """The earlier selves are drawn anew whenever the pool has gained one."""
        if self.pool is None:
            return
        self.pool.renew(actor, ())
        for index in self._of_pool if len(self.pool.weights) > self._snapshots else ():
            marks = sorted(self.pool.weights)
            trained = self.pool.trained(marks[int(torch.randint(len(marks), ()))])
            self._members[index] = ActorMember.of("an earlier self", trained, self.team, self.pool.device)
            self._members[index].reset(len(self._rows[index]))
        self._snapshots = len(self.pool.weights)

    def reset(self, seed: int) -> Observation:
        observation, self._moves = super().reset(seed), {}
        for index, member in self._members.items():
            member.reset(len(self._rows[index]))
        self._observation = observation._replace(partnered=self._drawn())
        return self._observation

    def drop_episodes(self, which: Tensor) -> Observation | None:
        if (starts := super().drop_episodes(which)) is None:
            return None
        self._begin(which, where_rows(which, starts, self._observation._replace(partnered=None)))
        return self._observation

    @torch.no_grad()
    def exchange(self, actor: Actor, memory: Memory) -> list[Foreign] | None:
        """The partners choose their actions. Returns what they say to the learner, whose `act` must come next."""
        observation, partnered = self._observation, self._observation.partnered
        assert partnered is not None
        learner = ActorMember("this run", actor)
        learner.memory, spoken = memory, list[Messages]()
        # The learner speaks in all environments at once, since it must draw the noise that its `act` will.
        for round in range(learner.rounds):
            spoken.append(latest := learner.emit(observation, ~partnered, spoken))
            for index, rows in self._rows.items():
                latest.content[rows], latest.sent[rows] = self._exchange(index, spoken, round + 1)[2][round][:2]
        self._choose(spoken)
        return foreign(spoken, ~partnered)

    @torch.no_grad()
    def _choose(self, spoken: Sequence[Messages]) -> None:
        for index, member in self._members.items():
            seen, own, said = self._exchange(index, spoken, member.rounds)
            with rewinding(own.device, enabled=bool(spoken)):
                self._moves[index] = member.act(seen, own, said, False)

    def _exchange(
        self, index: int, spoken: Sequence[Messages], rounds: int
    ) -> tuple[Observation, Tensor, list[Messages]]:
        """In one partner's environments: the observation, the agents that it plays, and the first rounds' messages."""
        rows = self._rows[index]
        seen = map_tensors(itemgetter(rows), self._observation)
        assert seen.partnered is not None
        learner = _Spoken([said._replace(content=said.content[rows], sent=said.sent[rows]) for said in spoken])
        return (
            seen,
            seen.partnered,
            exchange([(learner, ~seen.partnered), (self._members[index], seen.partnered)], seen, rounds),
        )

    def step(self, actions: Sequence[Tensor]) -> Transition:
        joint, partnered = [chosen.clone() for chosen in actions], self._observation.partnered
        assert partnered is not None
        if not self._moves:  # the learner sends nothing, so it has asked for no exchange
            self._choose([])
        for index, moves in self._moves.items():
            rows = self._rows[index]
            for whole, merged in zip(
                joint, merge_actions(self.team, partnered[rows], moves, [own[rows] for own in joint]), strict=True
            ):
                whole[rows] = merged
        result, self._moves = self.inner.step(joint), {}
        self._begin(result.done, result.observation)
        return result._replace(
            observation=self._observation, final=result.final and result.final._replace(partnered=partnered)
        )

    def _begin(self, which: Tensor, observation: Observation) -> None:
        assert self._observation.partnered is not None
        self._observation = observation._replace(
            partnered=where_rows(which, self._drawn(), self._observation.partnered)
        )
        for index, member in self._members.items():
            member.restart(which[self._rows[index]])

    def _drawn(self) -> Tensor:
        plays_first = torch.rand(self.num_envs, 1, device=self._first.device) < 0.5
        return self._has_partner & (plays_first == self._first)

    def state_dict(self) -> None:
        """The partners' memories are not saved, so a resumed run starts new episodes."""


class _Spoken(Member):
    """The learner's messages so far, in one partner's environments."""

    def __init__(self, spoken: Sequence[Messages]) -> None:
        self.name, self._spoken, self.rounds = "this run", spoken, len(spoken)

    def emit(self, observation: Observation, own: Tensor, said: Sequence[Messages]) -> Messages:
        return self._spoken[len(said)]
