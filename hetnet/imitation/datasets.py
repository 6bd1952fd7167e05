"""Reading recorded episodes: a file from `evaluate --dump`, or a Minari dataset."""

import zipfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from hetnet.imitation.demonstrations import Demonstrations, require_usable
from hetnet.rollouts.scripts import no_actions
from hetnet.system.errors import BadInputError
from hetnet_envs.adapters.packing import EnvObservation, Packer
from hetnet_envs.interface import Observation, rounded_features
from hetnet_envs.spaces import ActionLayout
from hetnet_envs.support.errors import EnvironmentFault
from hetnet_envs.support.pulse import pulse
from hetnet_envs.support.records import concatenate
from hetnet_envs.team import Team


def read_dataset(name: str, team: Team) -> Demonstrations:
    data = _read_dump(Path(name), team) if name.lower().endswith(".npz") else _read_minari(name, team)
    require_usable(data, team, name)
    return data


def _read_dump(path: Path, team: Team) -> Demonstrations:
    try:
        with np.load(path) as file:
            arrays = {name: file[name] for name in file if name not in ("messages", "attention", "links")}
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise BadInputError(f"imitate is {path}, which cannot be read as a dump: {error}") from None
    if "step" not in arrays or not arrays["step"].size or arrays["step"].flat[0] != 0:
        raise BadInputError(f"{path} must have the array step, which counts from 0 in each episode")
    step, names = torch.from_numpy(arrays["step"].ravel().astype(np.int64)), list(arrays.get("agents", team.agents))
    classes = list(arrays.get("agent_classes", [kind.name for kind in team.classes for _ in kind.agents]))
    if missing := [agent for agent in team.agents if agent not in names]:
        raise BadInputError(f"{path} has no steps of {missing[0]}; its agents are {', '.join(names)}")

    def column(name: str, agent: str, place: int, *shape: int) -> Tensor:
        if name not in arrays:
            raise BadInputError(f"{path} has no {name}, which {agent} needs from step 0 on; dump the episodes again")
        values = arrays[name]
        fits = values.shape[:1] + values.shape[2:] == (len(step), *shape) and values.dtype.kind in "biuf"
        if not (fits and values.ndim > 1 and place < values.shape[1]):
            raise BadInputError(
                f"{path} does not fit {agent} at step 0: {name} is {values.dtype} {list(values.shape)}, but must be "
                f"numbers, [{len(step)} steps, agents{''.join(f', {size}' for size in shape)}]"
            )
        return torch.from_numpy(values[:, place].astype(np.float64 if values.dtype == np.float64 else np.float32))

    def by_class(prefix: str, agents: Any, size: int) -> Tensor:
        """The dump may have grouped the agents otherwise, as under `--own_weights`."""
        slots = list(map(names.index, agents))
        homes = [(f"{prefix}_{classes[slot]}", names[slot], classes[:slot].count(classes[slot])) for slot in slots]
        return torch.stack([column(*home, size) for home in homes], 1)

    def by_agent(name: str) -> Any:
        if name not in arrays:
            return None
        return torch.stack(
            [column(name, agent, names.index(agent), *arrays[name].shape[2:]) for agent in team.agents], 1
        )

    features, actions, masks = [], [], []
    for kind, blank in zip(team.classes, no_actions(team, 1), strict=True):
        options = sum(ActionLayout(kind.action_space).choices)
        features.append(by_class("observations", kind.agents, spaces.flatdim(kind.observation_space)))
        actions.append(by_class("actions", kind.agents, blank.shape[-1]).float())
        is_masked = f"masks_{classes[names.index(kind.agents[0])]}" in arrays
        masks.append(
            by_class("masks", kind.agents, options) > 0
            if is_masked
            else torch.ones(len(step), len(kind.agents), options) > 0
        )
    active = torch.ones(len(step), len(team.agents)) > 0 if "active" not in arrays else by_agent("active") > 0
    active &= torch.tensor([agent in team.own_agents for agent in team.agents])
    new_life = by_agent("new_life") > 0 if "new_life" in arrays else active & ~active.roll(1, 0)
    rounded, remainders = rounded_features(features)
    positions = by_agent("positions").float() if "positions" in arrays else None
    observation = Observation(
        rounded, new_life | (step == 0)[:, None], active, tuple(masks), positions, None, remainders
    )
    if team.takes_turns and "turn" in arrays:
        observation = observation._replace(turn=by_agent("turn") > 0)
    if "hears" in arrays:
        observation = observation._replace(hears=by_agent("hears")[..., list(map(names.index, team.agents))] > 0)
    return Demonstrations(observation, actions, actions, step)


def _read_minari(name: str, team: Team) -> Demonstrations:
    """A team's observations and actions are Dicts by agent, or Tuples in the team's order."""
    if not find_spec("minari"):
        raise BadInputError(
            f"imitate is {name}, but no module:function or .npz file; Minari needs pip install 'minari[hdf5]'"
        )
    import minari

    folder = Path(name, "data") if Path(name, "data").is_dir() else Path(name)
    try:
        dataset = minari.MinariDataset(folder) if folder.is_dir() else minari.load_dataset(name)
    except (OSError, ValueError, ImportError) as error:
        reason = "there is none on this machine" if isinstance(error, FileNotFoundError) else error
        raise BadInputError(
            f"imitate is {name}, which is no module:function or .npz file, and as a Minari dataset: {reason}"
        ) from None
    if not len(dataset):
        raise BadInputError(f"the Minari dataset {name} has no episodes")
    packer, episodes = Packer(team, torch.device("cpu")), []
    for number, episode in enumerate(dataset.iterate_episodes()):
        try:
            episodes.append(_episode(episode, packer))
        except EnvironmentFault as error:
            raise BadInputError(f"in episode {number} of {name}, {' '.join(str(error).split())}") from None
        pulse()
    return concatenate(episodes)


def _episode(episode: Any, packer: Packer) -> Demonstrations:
    team, steps = packer.team, range(len(episode))
    observations, actions = (_by_agent(values, team) for values in (episode.observations, episode.actions))
    given = episode.infos or {}
    infos = {agent: given.get(agent, given if len(team.agents) == 1 else {}) for agent in team.own_agents}
    infos = {
        agent: {key: info[key] for key in ("action_mask", "position") if key in info} for agent, info in infos.items()
    }
    starting = {*team.own_agents}
    seen = [EnvObservation(_at(observations, t), _at(infos, t), set() if t else starting, t) for t in steps]
    taken = no_actions(team, len(steps))
    for step in steps:
        for agent, action in _at(actions, step).items():
            index, place = team.homes[agent]
            try:
                taken[index].numpy()[step, place] = packer.layouts[index].to_columns(action)
            except (ValueError, TypeError, LookupError):
                space = team.classes[index].action_space
                raise EnvironmentFault(
                    f"{agent} has the action {action!r} at step {step}, but its space is {space}"
                ) from None
    return Demonstrations(packer.pack(seen), taken, taken, torch.arange(len(steps)))


def _by_agent(values: Any, team: Team) -> dict[str, Any]:
    if len(team.agents) == 1 and not (isinstance(values, Mapping) and team.agents[0] in values):
        return {team.agents[0]: values}
    if isinstance(values, tuple | list):
        values = dict(zip(team.agents, values, strict=False))
    for agent in team.own_agents:
        if not isinstance(values, Mapping) or agent not in values:
            raise EnvironmentFault(
                f"{agent} has nothing at step 0; a team's observations and actions are Dicts by agent"
            )
    return {agent: values[agent] for agent in team.own_agents}


def _at(values: Any, step: int) -> Any:
    if isinstance(values, Mapping):
        return {key: _at(part, step) for key, part in values.items()}
    return tuple(_at(part, step) for part in values) if isinstance(values, tuple) else values[step]
