"""A controller, or random play, where a `Policy` is expected, so that it can be evaluated with no run."""

from collections.abc import Mapping
from typing import Any

import torch

from hetnet.evaluation.opening import opened
from hetnet.evaluation.policy import Policy
from hetnet.networks.actor import Actor, ActorParts
from hetnet.networks.transfer import ACTOR
from hetnet.rollouts.lineup import Lineup, given_scripts
from hetnet.rollouts.scripts import Controller, Script
from hetnet.settings.config import Config
from hetnet.settings.plugins import find_plugin
from hetnet.settings.scenario import RANDOM, is_script
from hetnet.storage.saved_actors import TrainedActor
from hetnet.system.errors import BadInputError
from hetnet_envs.registry import Factory
from hetnet_envs.support.importing import import_object, import_path
from hetnet_envs.team import Team


class ScriptedPolicy(Policy):
    """Its actor plays at random, unless the script stands in for it."""

    def __init__(
        self, script: Script | str, env: Factory | str | None, settings: Mapping[str, Any], device: str
    ) -> None:
        self.name = import_path(script) if callable(script) else str(script)
        if not (self.name == RANDOM or is_script(self.name)):
            raise BadInputError(f"policy is {script!r}, but must come from load_policy, or be a controller or {RANDOM}")
        if env is None:
            raise BadInputError(f"{self.name} is no run, so name its environment with --env_name (env= in Python)")
        self.script = None if script == RANDOM else import_object(script) if isinstance(script, str) else script
        plain = {"model": "independent", "memory": "none", "random": True, "nprocesses": 1}
        config = Config(**{**settings, **plain}).naming(env)
        parts = ActorParts(find_plugin("model", config.model), find_plugin("encoder", config.encoder))
        lineup, options = Lineup(parts, given_scripts(settings)), config.evaluation_options({})
        with opened("the evaluation", config, env, 1, True, options, lineup, torch.device(device)) as made:
            weights = Actor(made.team, parts, config).state_dict(prefix=ACTOR)
        super().__init__(TrainedActor(config, made.team, weights, parts, {}), device, env, lineup)

    def stand_in_for(self, team: Team) -> Controller | None:
        return Controller(team, f"the controller {self.name}", self.script) if self.script else None
