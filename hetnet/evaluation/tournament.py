"""Runs against each other: each on every side that it can play, against each on the other sides."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from tabulate import tabulate

from hetnet.evaluation.episodes import evaluate_policy, team_under
from hetnet.evaluation.intervals import margin, wilson
from hetnet.evaluation.policy import Policy
from hetnet.rollouts.opponents.players import NotTrainedFor
from hetnet.settings.groups import ChannelSettings
from hetnet.settings.scenario import RANDOM
from hetnet.system.errors import BadInputError

Match = dict[str, Any]  # a side, its player, who played against it, and that side's metrics


def refuse_one_runs_settings(changes: Mapping[str, Any]) -> None:
    if "opponents" in changes:
        raise BadInputError("opponents is for one run; among several, list random or module:function beside the runs")
    if channel := [name for name in changes if name in ChannelSettings.model_fields]:
        raise BadInputError(f"{channel[0]} is for one run; among several, each keeps the channel of its training")


def play_matches(
    host: Policy, players: Mapping[str, str], episodes: int, env: str | None, changes: dict[str, Any], seed: int
) -> Iterator[Match]:
    """In the `host`'s environment, with the same seed for every match. `players` maps a label to a player."""
    refuse_one_runs_settings(changes)
    sides = list(changes.get("sides") or host.team.sides)
    team_under(host, env, changes | {"opponents": dict.fromkeys(sides, RANDOM)})  # refuses a bad setting
    changes = changes | {"baseline": None}
    # With two sides, one match scores both.
    for side, player, against in product(sides[:1] if len(sides) == 2 else sides, players, players):
        lineup = dict.fromkeys(sides, against) | {side: player}
        try:
            opponents = {name: players[label] for name, label in lineup.items()}
            summary = evaluate_policy(host, episodes, env, seed=seed, **changes, opponents=opponents)
        except NotTrainedFor:
            continue
        for name in sides if len(sides) == 2 else [side]:
            who = {"side": name, "player": lineup[name], "against": against if name == side else player}
            yield who | {"episodes": episodes} | summary["sides"][name]


def tables(matches: Sequence[Match], players: Sequence[str]) -> str:
    """One for each side. Players are numbered, since their names are paths."""
    lines = [f"{number}: {player}" for number, player in enumerate(players, 1)]
    for side in dict.fromkeys(match["side"] for match in matches):
        cells = {
            (match["player"], match["against"]): describe_match(match) for match in matches if match["side"] == side
        }
        rows = [
            [f"{side} {number}", *(cells.get((player, against), "-") for against in players)]
            for number, player in enumerate(players, 1)
        ]
        head = ["", *(f"against {number}" for number in range(1, len(players) + 1))]
        lines += ["", tabulate(rows, head, "plain", stralign="right", disable_numparse=True)]
    episodes, has_gaps = matches[0]["episodes"], any("-" in line.split() for line in lines)
    lines += ["", f"The side's return per agent and any success rate, with 95% intervals over {episodes} episodes."]
    if has_gaps:
        lines.append("- marks a match in which a run would play a side that it has not trained.")
    return "\n".join(lines)


def describe_match(match: Match) -> str:
    sem, episodes, success = match["agent_return_sem"], match["episodes"], match["success_rate"]
    text = f"{match['agent_return']:.2f}" + ("" if sem is None else f" +/- {margin(sem, episodes):.2f}")
    if success is None:
        return text
    return "{}, {:.0%} ({:.0%} to {:.0%})".format(text, success, *wilson(success, episodes))
