"""Playing an exported folder on the task, with only packets between its agents, over the radio of its settings."""

import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hetnet.communication.links import DenseRules
from hetnet.communication.radio import Radio
from hetnet.deployment.airwaves import Airwaves
from hetnet.deployment.exporting import RUNTIME
from hetnet.deployment.manifest import SplitPolicy
from hetnet.deployment.onboard.agent import BaseAgent
from hetnet.evaluation.episodes import open_evaluation, play_episodes
from hetnet.rollouts.scripts import no_actions, sights_of
from hetnet.settings.config import Config
from hetnet_envs.interface import Observation
from hetnet_envs.spaces import ActionLayout
from hetnet_envs.support.records import map_tensors
from hetnet_envs.team import Team
from hetnet_envs.wrappers.regrouping import Regrouping

SECONDS = 20.0


class TeamOnBoard:
    """Separate agents in the actor's place. As on a real radio, all in range get a packet and pick whom they read."""

    def __init__(self, policy: SplitPolicy, agents: Sequence[BaseAgent], whole: Team, greedy: bool) -> None:
        self.team, self.agents, self.whole, self.greedy = policy.team, agents, whole, greedy
        self.view, self.settings = Regrouping(whole, policy.team), policy.config
        self.layouts = [ActionLayout(kind.action_space) for kind in whole.classes]
        to_all = Config(**policy.config.saved()).replace(comm_neighbors=None, comm_offsets=False, split_rewards=False)
        self.rules, self.radio = DenseRules(self.team, to_all), Radio(to_all, max(1, policy.actor.method.rounds))
        # A packet with one flipped bit fails its checksum.
        self.fragile_bits = max((form.bits() if form.binary else 1 for form in policy.steps[0].messages), default=1)

    def reset(self, num_envs: int) -> None:
        self.airwaves = Airwaves(self.agents, self.settings.max_age)
        self.state = self.radio.initial_state(torch.zeros(1, len(self.agents), len(self.agents)))
        for agent in self.agents:
            agent.reset()

    def after_step(self, done: Tensor) -> None:
        """It plays in one environment, and is reset before each episode."""

    def act(self, observation: Observation) -> list[Tensor]:
        own = self.view.observation(observation)
        links = self.rules(map_tensors(lambda now: now[None], own))
        if links.loss is not None:
            intact = torch.rand_like(links.loss) < (1 - links.loss) ** self.fragile_bits
            links = links._replace(open=links.open & intact)
        continuing = ~own.new_life if own.active is None else ~own.new_life & own.active
        links, self.state = self.radio.step(self.state, links, continuing)
        present = {sight.agent: (sight.observation, sight.info) for sight in sights_of(self.team, own, own.present())}
        for agent in self.agents:
            agent.observe(*present.get(agent.name, (None, {"active": False})))
        assert links.arrivals is not None
        self.airwaves.trade(links.arrivals[0, 0].numpy())
        joint = no_actions(self.whole, 1)
        for agent in self.agents:
            index, place = self.whole.homes[agent.name]
            if (action := agent.act(self.greedy)) is not None:
                joint[index].numpy()[0, place] = self.layouts[index].to_columns(action)
        return joint


def agents_of(folder: Path, split: SplitPolicy) -> list[BaseAgent]:
    agent_class = runpy.run_path(str(folder / RUNTIME))["Agent"]
    return [agent_class(folder, name, seed=0) for name in split.team.agents]


def score_agents(
    agents: Sequence[Any],
    split: SplitPolicy,
    env: str | None,
    changes: dict[str, Any],
    episodes: int | None,
    greedy: bool,
) -> dict[str, Any]:
    """With no number of `episodes`, it plays until the intervals are tight, for up to `SECONDS`."""
    unfiltered = changes | {"action_filter": None}  # the agents apply it themselves
    with open_evaluation(split.whole, episodes or 1, env, unfiltered, max_envs=1) as setup:
        setup = setup._replace(stand_in=TeamOnBoard(split, agents, setup.env.team, greedy))
        return play_episodes(setup, episodes or 1, 0, greedy, seconds=0 if episodes else SECONDS).summary
