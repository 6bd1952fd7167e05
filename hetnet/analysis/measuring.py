"""All the measures of one policy's messages, as plain data."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import torch

from hetnet.analysis import effects, signalling
from hetnet.analysis.transcript import find_labels, transcribe
from hetnet.evaluation.episodes import open_evaluation
from hetnet.evaluation.policy import Policy
from hetnet.system.errors import BadInputError
from hetnet_envs.registry import Factory


@torch.no_grad()
def analyze_policy(
    policy: Policy,
    episodes: int = 500,
    env: Factory | str | None = None,
    *,
    labels: Sequence[str] | None = None,
    seed: int = 0,
    **changes: Any,
) -> dict[str, Any]:
    """What `hetnet analyze` writes as JSON. `labels` are names in the infos; by default, all that hold a number."""
    with open_evaluation(policy, episodes, env, changes) as setup:
        team, rounds = setup.env.team, setup.actor.method.rounds
        if not rounds or len(team.own_agents) < 2:
            raise BadInputError(
                f"there are no messages to analyze: the team is {team}, and its model is {policy.config.model}"
            )
        labels = find_labels(setup) if labels is None else labels
        transcript, is_binary, intact = transcribe(setup, labels, episodes, seed)
        ways, channels = effects.Changes(transcript), []
        for (index, kind), round in product(enumerate(team.classes), range(rounds)):
            if {*kind.agents} & {*team.own_agents}:
                said = signalling.measure(transcript, team, index, round, is_binary[round])
                worth = effects.worth(setup, ways, effects.Channel(team.slices[index], round), intact, seed)
                channels.append(
                    {"sender": kind.name, "round": round, "binary": is_binary[round], **said, "worth": worth}
                )
        own = {channel["sender"] for channel in channels}
        return {
            "env_name": setup.config.env_name,
            "model": setup.config.model,
            "team": str(team),
            "episodes": episodes,
            "return": effects.estimate_of(intact.episodes["agent_return"])._asdict(),
            "worth": effects.worth(setup, ways, effects.Channel(), intact, seed),
            "listening": [
                pair
                for pair in effects.listening(setup, ways, episodes, seed)
                if {pair["sender"], pair["receiver"]} <= own
            ],
            "channels": channels,
        }
