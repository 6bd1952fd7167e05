"""An environment in which others play some of the sides. To the policy, their agents are absent."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from hetnet.networks.actor import Actor
from hetnet.rollouts.opponents.players import Player
from hetnet.rollouts.opponents.pool import EarlierSelf, OpponentPool
from hetnet_envs.interface import Observation, TeamEnv, Transition
from hetnet_envs.wrappers.wrapper import Wrapper


class Opposed(Wrapper):
    def __init__(
        self, inner: TeamEnv, players: Mapping[str, Player], pool: OpponentPool | None, device: torch.device
    ) -> None:
        """`players` play their sides throughout. An earlier policy from the `pool` plays a side for one episode."""
        super().__init__(inner, replace(inner.team, opponents=list(players)))
        self.players, self.pool, self.device = players, pool, device
        self._from_pool: dict[EarlierSelf, Player] = {}
        self._earlier_in_env: list[EarlierSelf | None] = []
        self._moves: list[tuple[Player, list[Tensor], Tensor]] | None = None  # the players' for the present step

    def renew_pool(self, actor: Actor) -> None:
        if self.pool:
            self.pool.renew(actor, {earlier for earlier in self._earlier_in_env if earlier})

    def reset(self, seed: int) -> Observation:
        self._observation, self._moves = super().reset(seed), None
        self._earlier_in_env = [None] * self.num_envs
        for player in self.players.values():
            player.reset(self.num_envs)
        return self._hiding_opponents(self._observation)

    @torch.no_grad()
    def joint_actions(self, actions: Sequence[Tensor]) -> list[Tensor]:
        if self._moves is None:
            seen, playing = self._observation, self._playing()
            self._moves = [(player, player.act(player.view.observation(seen)), envs) for player, envs in playing]
        joint = [chosen.clone() for chosen in actions]
        for player, moves, envs in self._moves:
            player.view.write(moves, joint, envs)
        return joint

    @torch.no_grad()
    def step(self, actions: Sequence[Tensor]) -> Transition:
        result = self.inner.step(self.joint_actions(actions))
        self._observation, self._moves = result.observation, None
        final = None if result.final is None else self._hiding_opponents(result.final)
        if self.pool:
            for index in result.done.nonzero().flatten().tolist():
                self._begin_episode(index, self.pool)
        return result._replace(observation=self._hiding_opponents(result.observation), final=final)

    def _begin_episode(self, index: int, pool: OpponentPool) -> None:
        earlier = self._earlier_in_env[index] = pool.draw()
        if earlier and earlier not in self._from_pool:
            self._from_pool[earlier] = pool.player(earlier)
            self._from_pool[earlier].reset(self.num_envs)

    def _playing(self) -> Iterator[tuple[Player, Tensor]]:
        """Each player that is in an episode, and `[envs]` flags for the environments where it plays."""
        for player in self.players.values():
            yield player, torch.ones(self.num_envs, dtype=torch.bool, device=self.device)
        for earlier in sorted({earlier for earlier in self._earlier_in_env if earlier}):
            plays_in = [playing == earlier for playing in self._earlier_in_env]
            yield self._from_pool[earlier], torch.tensor(plays_in, device=self.device)

    def _hiding_opponents(self, observation: Observation) -> Observation:
        present = torch.ones_like(observation.new_life) if observation.active is None else observation.active
        opposed = torch.zeros_like(present)
        for player, envs in self._playing():
            opposed[:, player.view.places] |= envs[:, None]
        return observation._replace(active=present & ~opposed, opposed=present & opposed)

    def state_dict(self) -> None:
        """The players' memories are not saved, so a resumed run starts new episodes."""
