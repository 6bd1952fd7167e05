"""`Policy`: a trained team that needs no environment and no trainer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hetnet import compiler
from hetnet.communication.interventions import Intervention
from hetnet.communication.messages import NOTHING
from hetnet.communication.methods.method import Method
from hetnet.evaluation.opening import opened
from hetnet.networks.actor import Actor, Memory, can_record
from hetnet.networks.encoders import Encoder
from hetnet.rollouts.lineup import Lineup, given_scripts
from hetnet.rollouts.scripts import ActionFilter, Controller, Script
from hetnet.settings.config import Config, read_layer, still_decides
from hetnet.settings.groups import ChannelSettings
from hetnet.settings.scenario import curriculum_at
from hetnet.storage.checkpoints import find_checkpoint
from hetnet.storage.saved_actors import TrainedActor, saved_parts
from hetnet.system.devices import worker_device
from hetnet.system.errors import BadInputError, warn
from hetnet_envs.adapters.normalizing_wrappers import WrapperStatistics
from hetnet_envs.adapters.packing import EnvObservation, Packer, info_of
from hetnet_envs.interface import Observation
from hetnet_envs.registry import Factory
from hetnet_envs.support.errors import EnvironmentFault, refuse_unknown
from hetnet_envs.support.records import map_tensors
from hetnet_envs.team import Team, name_prefix


class Policy:
    """Made by `load_policy` and `fit`. `config` holds the run's settings, and `team` the team that it trained."""

    intervention: Intervention | None = None  # sees and may change each round's messages
    _filter: ActionFilter | None

    def __init__(
        self,
        trained: TrainedActor,
        device: str = "cpu",
        trusted_env: Factory | str | None = None,
        lineup: Lineup | None = None,
        options: Mapping[str, Any] = NOTHING,
        wrapper_statistics: Sequence[Any] = (),
    ) -> None:
        self.trained, self.device = trained, worker_device(device)
        self.config, self.team = trained.config, trained.team
        self.trusted_env = trusted_env  # the environment, if the user has named it and not only a checkpoint
        self._lineup = lineup or Lineup(trained.parts, {})
        self._options = options  # of the environment, as callbacks have set them
        self.wrapper_statistics = wrapper_statistics
        self._has_warned, self._needs_wrappers = False, bool(wrapper_statistics)
        self._acting_for(self.team)

    def actor_for(self, team: Team, config: Config) -> Actor:
        """The trained actor, for a team of any size and under the channel of `config`."""
        return self.trained._replace(config=config).actor_for(team, self.device)

    def stand_in_for(self, team: Team) -> Controller | None:
        """What plays in the actor's place."""
        return None

    def reset_options(self, config: Config) -> dict[str, Any]:
        """What the environment is given under `config`: the run's own options, less those that `config` overrules."""
        trained = self.config.evaluation_options(self._options)
        if config.env_name == self.config.env_name:  # another name may well be a wrapper, which needs the same options
            trained = still_decides(trained, self.config.saved(), config.saved())
        options = trained | curriculum_at(config.curriculum, 1)
        if trained and (unknown := [name for name in options if name not in trained]):
            warn(f"curriculum names {', '.join(unknown)}, but the run was trained with {', '.join(trained)}")
        return options

    def restore_wrappers(self, env: Any) -> None:
        """Give an environment's normalizing wrappers, such as `NormalizeObservation`, the run's statistics for good."""
        if not (wrappers := WrapperStatistics([env])).fits(self.wrapper_statistics):
            raise BadInputError("the environment has other normalizing wrappers than the run's; make it as the run did")
        wrappers.write(self.wrapper_statistics, frozen=True)
        self._needs_wrappers = False

    def reset(self) -> None:
        """Clear the team's memory. Call it at the start of each episode."""
        self._memory = self._actor.initial_memory(1)
        self._present: set[Any] = set()
        self._last_turns: dict[Any, tuple[Any, dict[str, Any]]] = {}
        self._step, self._had_company = 0, False
        if self._filter:
            self._filter.restart(torch.tensor([True]))

    def act(
        self, observations: Mapping[Any, Any], infos: Mapping[Any, Any] | None = None, greedy: bool = False
    ) -> dict[Any, Any]:
        """An action for each agent in `observations`, but for those of an opponent's side.

        `infos` gives masks, positions, `active` and `new_life`. In a turn-based game, give only the agent
        whose turn it is.
        """
        if not isinstance(observations, Mapping):
            raise BadInputError(f"act takes a dictionary of observations by agent: {', '.join(self.team.agents)}")
        infos = infos or {}
        if strangers := [str(agent) for agent in observations if str(agent) not in self._packer.slots]:
            self._admit(strangers)
        if self._opponents:
            observations = {agent: seen for agent, seen in observations.items() if str(agent) not in self._opponents}
        asked = list(observations)
        if self.team.takes_turns:
            observations, infos = self._with_waiting(observations, infos)
        self._warn_of_misuse(len(observations))
        present = {agent: seen for agent, seen in observations.items() if info_of(infos, agent).get("active", True)}
        new_lives = {agent for agent in present if agent not in self._present or info_of(infos, agent).get("new_life")}
        for agent in present if self._masks else ():
            self._require_mask(agent, present[agent], infos)
        try:
            observation = self._packer.pack([EnvObservation(present, infos, new_lives, self._step)])
        except EnvironmentFault as error:
            raise BadInputError(str(error)) from None
        actions, self._memory = self._decide(observation, bool(greedy))
        actions = self._filtered(observation, actions) if self.config.action_filter else actions
        self._present, self._step = set(present), self._step + 1
        return self._packer.unpack(actions, [asked])[0]

    def _with_waiting(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> tuple[dict[Any, Any], ...]:
        """As in training, an agent that is not given waits, with what it saw at its last turn."""
        given = {agent: deepcopy((seen, dict(info_of(infos, agent)))) for agent, seen in observations.items()}
        waiting = {
            agent: (seen, info | {"turn": False, "new_life": False} | dict(info_of(infos, agent)))
            for agent, (seen, info) in self._last_turns.items()
        }
        self._last_turns = waiting | given
        return tuple({agent: pair[part] for agent, pair in self._last_turns.items()} for part in (0, 1))

    def _filtered(self, observation: Observation, actions: list[Tensor]) -> list[Tensor]:
        if self._filter is None:  # only now, since the filter may yet be named again for an evaluation
            self._filter = self._lineup.action_filter(self.config.action_filter, self._packer.team)
            assert self._filter is not None
            self._filter.reset(1)
        actions, _ = self._filter.apply(observation, actions)
        self._filter.after_step(torch.tensor([False]))
        return actions

    def _require_mask(self, agent: Any, seen: Any, infos: Mapping[Any, Any]) -> None:
        """An environment whose masks come with its infos may leave them out when all is allowed."""
        source = self._masks.get(str(agent))
        if not source or "action_mask" in info_of(infos, agent) or (source == "infos" and agent in infos):
            return
        if not (isinstance(seen, Mapping) and "action_mask" in seen):
            raise BadInputError(
                f"{agent} was trained with an action mask, but act got none; pass it in the infos, as in "
                f'policy.act(observations, {{{agent!r}: {{"action_mask": mask}}}}), or None there to allow all'
            )

    def _warn_of_misuse(self, count: int) -> None:
        if self._needs_wrappers:
            self._needs_wrappers = False
            warn(
                "the run's environment has a normalizing wrapper, which starts anew in each one that is made; "
                "call policy.restore_wrappers(env) so that the policy sees what it saw in training"
            )
        self._had_company |= count > 1  # the last of a team to be left alive is no mistake
        talks = self._actor.communicates and len(self.team.own_agents) > 1 and not self.config.comm_mask_zero
        if count == 1 and talks and not (self._had_company or self._has_warned or self.team.takes_turns):
            self._has_warned = True
            warn(
                "act was given one agent of a team that communicates, so it hears nobody; give it the whole "
                "team's observations at once, or run each agent by itself with hetnet.load_agent"
            )

    def _decide(self, observation: Observation, greedy: bool) -> tuple[list[Tensor], Memory]:
        def decide(observation: Observation, memory: Memory) -> tuple[list[Tensor], Memory]:
            return self._actor.act(observation, memory, greedy, intervention=self.intervention)[:2]

        if self.intervention or not self._replays:
            return decide(observation, self._memory)
        with torch.inference_mode(False):  # or the program's tensors could be refilled in that mode alone
            actions, memory = self._programs.run(greedy, decide, observation, self._memory)
        return actions, map_tensors(Tensor.clone, memory)

    def _acting_for(self, team: Team) -> None:
        self._actor, self._packer = self.actor_for(team, self.config), Packer(team, self.device)
        self._programs, self._replays = compiler.Programs(), can_record(self._actor)
        self._filter = None
        self._opponents = {*team.agents} - {*team.own_agents}
        trained = {kind.name: kind.masks for kind in self.team.classes if kind.masks}
        self._masks = {
            agent: trained[kind.name] for kind in team.classes if kind.name in trained for agent in kind.agents
        }
        self.reset()

    def _move_to(self, config: Config) -> None:
        """Act for the team that the environment has with these options."""
        source, trusted = self.trusted_env or config.env_name, bool(self.trusted_env)
        options, lineup = self.reset_options(config), self._lineup
        with opened("loading the policy", config, source, 1, trusted, options, lineup, self.device, self.team) as env:
            self.config, self._options, team = config, options, env.team
        with naming_changes(self.trained.config, config):
            self._acting_for(team)

    def _admit(self, strangers: list[str]) -> None:
        """A larger team than in training: a new agent joins the one class whose agents share its name's prefix."""
        team = self._packer.team
        classes, sides = list(team.classes), dict(team.sides)
        prefixes = [set(map(name_prefix, kind.agents)) for kind in classes]
        side_prefixes = {side: set(map(name_prefix, members)) for side, members in sides.items()}
        for prefix, group in groupby(strangers, name_prefix):
            agents, homes = list(group), [index for index, known in enumerate(prefixes) if prefix in known]
            allies = [side for side, known in side_prefixes.items() if prefix in known]
            if len(homes) != 1 or len(allies) > 1 or self._step or self.config.own_weights:
                raise BadInputError(
                    f"{agents[0]} is not in the team ({', '.join(self._packer.team.agents)}); more agents can join on "
                    "the first step after reset(), if their names' prefixes tell their class and side"
                )
            classes[homes[0]] = replace(classes[homes[0]], agents=[*classes[homes[0]].agents, *agents])
            sides |= {side: [*sides[side], *agents] for side in allies}
        self._acting_for(replace(team, classes=classes, sides=sides))


@contextmanager
def naming_changes(trained: Config, config: Config) -> Iterator[None]:
    """A team that does not fit the policy is the doing of an option that has changed, so the message lists those."""
    try:
        yield
    except BadInputError as error:
        before, now = trained.all_env_args(), config.all_env_args()
        changed = [
            f"{name} is {value} and was {before.get(name, 'unset')}"
            for name, value in now.items()
            if before.get(name) != value
        ]
        if not changed or trained.env_name != config.env_name:
            raise
        raise BadInputError(f"{error}; {', '.join(changed)}") from None


def load_policy(
    path: str | Path,
    model: type[Method] | str | None = None,
    *,
    best: bool = False,
    device: str = "cpu",
    trust_code: bool = False,
    encoder: type[Encoder] | str | None = None,
    algo: type | str | None = None,
    action_filter: Script | str | None = None,
    **changes: Any,
) -> Policy:
    """The policy of a checkpoint, or of a run folder's newest or `best` one.

    `changes` are settings of the channel, such as `comm_drop`, or options of the environment, such as `dim` or
    `env_args`, in the place of those that it was trained with.

    A class or action filter that the checkpoint names is imported only if you give it again here, or pass
    `trust_code`. Acting never needs the critic, and needs the algorithm only if that has action heads of its own.
    """
    channel = read_layer(changes).settings
    env_args = channel.pop("env_args", None)
    refuse_unknown(channel, ChannelSettings.model_fields, "setting of the channel")
    checkpoint = find_checkpoint(path, best)
    named = {"action_filter": action_filter} if action_filter else {}
    config = checkpoint.config(device=device, **channel, **named)
    parts = saved_parts(checkpoint, config, trust_code, model=model, encoder=encoder, algo=algo)
    trusted_env, lineup = config.env_name if trust_code else None, Lineup(parts, given_scripts(named), trust_code)
    trained = TrainedActor(config, checkpoint.team, checkpoint.weights, parts, checkpoint.scalars)
    policy = Policy(trained, device, trusted_env, lineup, checkpoint.options, checkpoint.wrapper_statistics)
    if env_args:
        policy._move_to(config.replace(env_args=env_args))
    return policy
