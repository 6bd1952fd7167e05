"""A policy cut up by class, and the manifest: all that an agent must know beside its networks."""

import json
import zlib
from dataclasses import replace
from typing import Any

import torch

from hetnet.communication.links import SparseRules
from hetnet.communication.methods.method import Method
from hetnet.deployment.onboard.packets import MOST_ROUNDS
from hetnet.deployment.stages import AgentStep
from hetnet.evaluation.policy import Policy
from hetnet.system.errors import BadInputError
from hetnet.system.randomness import PrivateStreams
from hetnet_envs.adapters.normalizing_wrappers import SharedMoments
from hetnet_envs.spaces import space_to_data
from hetnet_envs.team import Team


class SplitPolicy:
    def __init__(self, policy: Policy, team: Team) -> None:
        team = team.only(team.own_agents)  # the opponents' weights were never trained
        masks = {kind.name: kind.masks for kind in policy.team.classes}
        team = replace(team, classes=[replace(kind, masks=masks.get(kind.name)) for kind in team.classes])
        self.whole, self.config, self.team = policy, policy.config, team
        # Agents have no use for simulated bit errors, which would only spoil a comparison with them.
        self.actor = policy.actor_for(team, policy.config.replace(lossy_comm=False))
        method = type(self.actor.method)
        if method.remember is not Method.remember:
            raise BadInputError(f"{method.__name__} overrides remember, which sees the whole team; use begin")
        if self.actor.method.rounds > MOST_ROUNDS:
            raise BadInputError(f"{method.__name__} has more rounds than the {MOST_ROUNDS} that a packet can tell")
        if self.config.random:
            raise BadInputError("this run played at random (--random), so it has no policy")
        name = self.config.action_filter
        self.action_filter = policy._lineup.script(name, "action_filter") if name else None
        with torch.no_grad(), PrivateStreams():
            self.steps = [AgentStep(self.actor, kind) for kind in range(len(team.classes))]
        messages = [numbered for step in self.steps for numbered in enumerate(step.messages)]
        self._gated_rounds = {round for round, message in messages if message.send is not None}
        for step in self.steps:
            step.gated_rounds = self._gated_rounds

    def manifest(self) -> dict[str, Any]:
        config, messages = self.config, self.steps[0].messages
        # Where all who are in range are heard, a teammate that is not heard has left.
        may_be_unheard = self.actor.radio or config.lossy_comm or self._gated_rounds
        shared: dict[str, Any] = {
            "agents": [{"name": name, "class": i} for i, kind in enumerate(self.team.classes) for name in kind.agents],
            "rounds": [
                {"width": sent.parts()[0].shape[-1], "binary": sent.binary, "addressed": len(sent.parts()) > 1}
                for sent in messages
            ],
            "muted": config.comm_mask_zero,
            "least_delay": config.delays[0],
            "max_age": config.max_age,
        }
        # Only where they matter, so that a team without them keeps its identity.
        shared |= {"sides": self.team.side_numbers} if len(self.team.sides) > 1 else {}
        shared |= (
            {"indices": [i for kind in self.team.classes for i in self.team.indices(kind)]}
            if config.agent_index
            else {}
        )
        if isinstance(self.actor.rules, SparseRules):
            shared["neighbors"] = self.actor.rules.places
        return shared | {
            "policy": self._identity(shared),
            "assume_in_range": "everyone" if may_be_unheard else "heard",
            "told_who_is_in_range": config.oracle_links,
            "wrapper_statistics": [_moments(sums) for sums in self.whole.wrapper_statistics],
            "classes": list(map(_describe, self.steps)),
        }

    def _identity(self, shared: dict[str, Any]) -> int:
        """The same in torch and in any export of these weights, so that such agents can form one team."""
        checksum = zlib.crc32(json.dumps(shared).encode())
        for weight in self.actor.state_dict().values():
            checksum = zlib.crc32(weight.numpy().tobytes(), checksum)
        return checksum


def _moments(sums: Any) -> dict[str, Any]:
    moments = SharedMoments(sums.shape[1:])
    moments.sums = sums
    return {"mean": moments.mean.tolist(), "var": moments.var.tolist()}


def _describe(step: AgentStep) -> dict[str, Any]:
    return {
        "name": step.agent_class.name,
        "observation_space": space_to_data(step.agent_class.observation_space),
        "action_space": space_to_data(step.agent_class.action_space),
        "masks": step.agent_class.masks,
        "addresses": step.addresses,
        "arrays": {name: [str(array.numpy().dtype), list(array.shape)] for name, array in step.examples.items()},
    }
