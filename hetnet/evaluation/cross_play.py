"""Cross-play: one team, with half of its agents from one run and the rest from another."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import product
from typing import Any

import torch
from tabulate import tabulate
from torch import Tensor

from hetnet.evaluation.episodes import open_evaluation, play_episodes
from hetnet.evaluation.policy import Policy
from hetnet.evaluation.tournament import Match, describe_match, refuse_one_runs_settings
from hetnet.rollouts.mixing import Member, exchange, first_half, make_member, merge_actions
from hetnet.system.errors import BadInputError
from hetnet.system.randomness import rewinding
from hetnet_envs.interface import Observation
from hetnet_envs.team import Team


class MixedTeam:
    def __init__(self, team: Team, first: Member, second: Member, agents: Sequence[str], greedy: bool) -> None:
        """`first` plays the `agents`, and `second` the others."""
        self.team, self.members, self.greedy = team, (first, second), greedy
        self._of_first = torch.tensor([agent in agents for agent in team.agents])

    def reset(self, num_envs: int) -> None:
        for member in self.members:
            member.reset(num_envs)

    def after_step(self, done: Tensor) -> None:
        for member in self.members:
            member.restart(done)

    def act(self, observation: Observation) -> list[Tensor]:
        of_first = self._of_first.to(observation.new_life).expand_as(observation.new_life)
        members = list(zip(self.members, (of_first, ~of_first), strict=True))
        said = exchange(members, observation, max(member.rounds for member in self.members))
        # Each starts from the noise under which it spoke. The last moves the generator on.
        (early, early_own), (late, late_own) = sorted(members, key=lambda pair: pair[0].rounds)
        with rewinding(of_first.device, enabled=early.rounds > 0):
            chosen = early.act(observation, early_own, said, self.greedy)
        return merge_actions(self.team, early_own, chosen, late.act(observation, late_own, said, self.greedy))


def play_mixed(
    host: Policy,
    players: Mapping[str, str],
    patterns: Sequence[str],
    episodes: int,
    env: str | None,
    changes: dict[str, Any],
    seed: int,
    greedy: bool,
) -> Iterator[Match]:
    """Every pair of `players`, by label, in the `host`'s environment. A row's player plays the agents that match."""
    refuse_one_runs_settings(changes)
    with open_evaluation(host, episodes, env, changes) as setup:
        team, lineup = setup.env.team, setup.lineup.with_given({"partners": list(players.values())})
        agents = [name for name in team.agents if any(fnmatchcase(name, pattern) for pattern in patterns)]
        agents = agents if patterns else first_half(team)
        if not 0 < len(agents) < len(team.agents):
            raise BadInputError(f"rows must name some of the agents, but not all: {', '.join(team.agents)}")
        # Each run is built twice, since on the diagonal it plays both halves, each with its own memory.
        rows, columns = (
            {
                label: make_member(name, "partners", team, setup.config, setup.device, lineup)
                for label, name in players.items()
            }
            for _ in range(2)
        )
        for row, column in product(players, players):
            mixed = setup._replace(stand_in=MixedTeam(team, rows[row], columns[column], agents, greedy))
            summary = play_episodes(mixed, episodes, seed, greedy).summary
            del summary["bits_per_agent_step"], summary["link_share"]  # a stand-in's are not counted
            yield {"row": row, "column": column, "row_agents": agents} | summary


def matrix(matches: Sequence[Match], players: Sequence[str]) -> str:
    """Players are numbered, since their names are paths."""
    cells = {(match["row"], match["column"]): describe_match(match) for match in matches}
    rows = [[str(number), *(cells[row, column] for column in players)] for number, row in enumerate(players, 1)]
    head = ["", *(f"with {number}" for number in range(1, len(players) + 1))]
    lines = [f"{number}: {player}" for number, player in enumerate(players, 1)]
    lines += ["", tabulate(rows, head, "plain", stralign="right", disable_numparse=True), ""]
    lines.append(f"The row plays {', '.join(matches[0]['row_agents'])}, and the column the others.")
    lines.append(
        f"The return per agent and any success rate, with 95% intervals over {matches[0]['episodes']} episodes."
    )
    return "\n".join(lines)
