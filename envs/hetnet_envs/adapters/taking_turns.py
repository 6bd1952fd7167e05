"""A turn-based PettingZoo game as a parallel environment, in which each step is one agent's turn."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from hetnet_envs.support.errors import EnvironmentFault

OF_THE_RADIO = ("position", "heard_by")  # the infos that still hold for an agent that waits


class TakingTurns:
    """An agent joins at its first turn. While it waits, it keeps what it saw at its last, and its actions are dropped.

    So nobody is shown more than `env.last()` would show, and a policy needs no more when it is deployed.
    """

    def __init__(self, game: Any) -> None:
        self.env, self.agents = game, list[Any]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[Any, Any], dict[Any, Any]]:
        self.env.reset(seed=seed, options=options)
        self._seen: dict[Any, Any] = {}
        self._masks: dict[Any, Any] = {}
        self._unread: dict[Any, Any] = {}  # each agent's info just after its last move
        self._pass_over_ended()
        return self._observe({})

    def step(self, actions: Mapping[Any, Any]) -> tuple[dict[Any, Any], ...]:
        game, mover = self.env, self.env.agent_selection
        game.step(actions[mover])
        self._unread[mover] = dict(game.infos.get(mover, {}))
        rewards, terminations, truncations, infos = map(
            dict, (game.rewards, game.terminations, game.truncations, game.infos)
        )
        self._pass_over_ended()
        observations, infos = self._observe(infos)
        return observations, rewards, terminations, truncations, infos

    def _has_ended(self, agent: Any) -> bool:
        return bool(self.env.terminations[agent] or self.env.truncations[agent])

    def _pass_over_ended(self) -> None:
        """An agent that has ended gets one more turn, in which it must play None."""
        game = self.env
        while not all(map(self._has_ended, game.agents)) and self._has_ended(ended := game.agent_selection):
            game.step(None)
            if ended in game.agents:
                raise EnvironmentFault(f"{ended} has ended, but step(None) did not take it out of agents")
        self.agents = [agent for agent in game.agents if not self._has_ended(agent)]

    def _observe(self, infos: dict[Any, Any]) -> tuple[dict[Any, Any], dict[Any, Any]]:
        mover, infos = self.env.agent_selection, infos | dict(self.env.infos)
        if self.agents:
            self._seen[mover] = deepcopy(self.env.observe(mover))  # an environment may reuse its arrays
            self._masks[mover] = deepcopy(infos[mover].get("action_mask"))
        # A game leaves an info in place until the agent's next turn or its end, so it counts only then.
        for agent in self._unread.keys() - {waiting for waiting in self.agents if waiting != mover}:
            infos[agent] = self._unread.pop(agent) | infos.get(agent, {})
        for agent in self.agents:
            info = {key: value for key, value in infos[agent].items() if agent == mover or key in OF_THE_RADIO}
            added = {"turn": agent == mover, "action_mask": self._masks.get(agent)}
            infos[agent] = info | (added if agent in self._seen else {"active": False})
        return dict(self._seen), infos
