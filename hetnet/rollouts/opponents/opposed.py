"""An environment in which others play some of the sides. To the policy, their agents are absent."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from hetnet.compiler import is_built_in
from hetnet.networks.actor import Actor
from hetnet.rollouts.inner_task import inner_task
from hetnet.rollouts.opponents.players import ActorPlayer, Player, ScriptedPlayer
from hetnet.rollouts.opponents.pool import EarlierSelf, OpponentPool
from hetnet_envs.interface import Observation, TeamEnv, Transition
from hetnet_envs.support.records import as_index, where_rows
from hetnet_envs.wrappers.wrapper import Wrapper


class Opposed(Wrapper):
    def __init__(
        self, inner: TeamEnv, players: Mapping[str, Player], pool: OpponentPool | None, device: torch.device
    ) -> None:
        """`players` play their sides throughout. An earlier policy from the `pool` plays a side for one episode."""
        super().__init__(inner, replace(inner.team, opponents=list(players)))
        self.players, self.pool, self.device = players, pool, device
        self._from_pool: dict[EarlierSelf, Player] = {}
        self._plays_in: dict[EarlierSelf, Tensor] = {}  # [envs] bool: where each earlier self is in an episode
        self._moves: list[tuple[Player, list[Tensor], Tensor]] | None = None  # the players' for the present step
        self._controllers = [player.controller for player in players.values() if isinstance(player, ScriptedPlayer)]
        for player in players.values():
            self._spare_checks(player)

    def renew_pool(self, actor: Actor) -> None:
        if not self.pool:
            return
        self._dismiss_idle()
        self.pool.renew(actor, self._plays_in.keys())
        if self.device.type == "cuda":  # copying weights to a GPU would hold up the rollout
            for earlier in self.pool.on_offer():
                self._build_player(earlier, self.pool)

    def reset(self, seed: int) -> Observation:
        self._observation, self._moves = super().reset(seed), None
        self._plays_in = {}
        for player in self.players.values():
            player.reset(self.num_envs)
        return self._hiding_opponents(self._observation)

    def drop_episodes(self, which: Tensor) -> Observation | None:
        if (starts := super().drop_episodes(which)) is None:
            return None
        self._observation, self._moves = where_rows(which, starts, self._observation), None
        for controller in self._controllers:
            controller.restart(which)
        if self.pool:
            self._begin_episodes(which, self.pool)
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
        for controller in self._controllers:
            controller.after_step(result.done)
        final = None if result.final is None else self._hiding_opponents(result.final)
        if self.pool:
            self._begin_episodes(result.done, self.pool)
        return result._replace(observation=self._hiding_opponents(result.observation), final=final)

    def _begin_episodes(self, done: Tensor, pool: OpponentPool) -> None:
        """Draw the opponents of the episodes that start where others are `done`."""
        plays_in = self._plays_in = {earlier: envs & ~done for earlier, envs in self._plays_in.items()}
        if done.is_cuda:  # asking which have ended would wait for the GPU, so all on offer act, if only in vain
            for earlier, drawn in pool.draw_for_all(self.num_envs).items():
                plays_in.setdefault(earlier, torch.zeros_like(done)).logical_or_(drawn & done)
            return
        for index in done.nonzero().flatten().tolist():
            if opponent := pool.draw():
                self._build_player(opponent, pool)
                plays_in.setdefault(opponent, torch.zeros_like(done))[index] = True
        self._dismiss_idle()

    def _dismiss_idle(self) -> None:
        self._plays_in = {earlier: envs for earlier, envs in self._plays_in.items() if envs.any()}

    def _build_player(self, earlier: EarlierSelf, pool: OpponentPool) -> None:
        if earlier not in self._from_pool:
            player = self._from_pool[earlier] = pool.player(earlier)
            player.reset(self.num_envs)
            self._spare_checks(player)

    def _spare_checks(self, player: Player) -> None:
        if isinstance(player, ActorPlayer):
            player.actor.rules.checks_positions = not is_built_in(inner_task(self))

    def _playing(self) -> Iterator[tuple[Player, Tensor]]:
        """Each player that is in an episode, and `[envs]` flags for the environments where it plays."""
        for player in self.players.values():
            yield player, torch.ones(self.num_envs, dtype=torch.bool, device=self.device)
        for earlier in sorted(self._plays_in):
            yield self._from_pool[earlier], self._plays_in[earlier]

    def _hiding_opponents(self, observation: Observation) -> Observation:
        present = observation.present()
        opposed = torch.zeros_like(present)
        for player, envs in self._playing():
            opposed[:, as_index(player.view.places, opposed.device)] |= envs[:, None]
        return observation._replace(active=present & ~opposed, opposed=present & opposed)

    def state_dict(self) -> None:
        """The players' memories are not saved, so a resumed run starts new episodes."""
