"""Loading weights into a team of another size."""

from collections.abc import Mapping

from gymnasium import spaces
from torch import Tensor, nn

from hetnet.networks.actor import Actor
from hetnet.system.errors import BadInputError
from hetnet_envs.entities import Entities, Pointer
from hetnet_envs.sets import BoundedGraph
from hetnet_envs.spaces import Space, by_plain_key, choices_of, leaves
from hetnet_envs.team import AgentClass, Team

ACTOR = "actor."  # where the actor lies among an algorithm's weights
INDEX_VECTORS = ".index_vectors"
_SPACES = ("observation_space", "action_space")


def _form(space: Space) -> list[object]:
    """What the weights depend on. A Box's bounds may differ, since they often count the agents."""
    return list(map(_leaf_form, leaves(space)))


def _leaf_form(leaf: Space) -> object:
    """The number of entities is left out."""
    if isinstance(leaf, Entities):
        return [(name, len(sizes), sizes[-1]) for name, sizes in leaf.layout.items() if sizes[0]]
    if isinstance(leaf, Pointer):
        return leaf.plain, leaf.at
    if isinstance(leaf, BoundedGraph):
        return _form(leaf.parts)
    return (
        _form(leaf.feature_space) if isinstance(leaf, spaces.Sequence) else (type(leaf), leaf.shape, choices_of(leaf))
    )


def _keys(space: Space) -> list[object]:
    """The keys of all Dicts in the space, in order. Numbers under another key mean something else."""
    if isinstance(space, spaces.Dict):
        return [name for key, part in by_plain_key(space).items() for name in (key, *_keys(part))]
    if isinstance(space, spaces.Tuple):
        return [name for part in space for name in _keys(part)]
    return _keys(space.feature_space) if isinstance(space, spaces.Sequence) else []


def fits(trained: AgentClass, kind: AgentClass) -> bool:
    return all(_form(getattr(trained, what)) == _form(getattr(kind, what)) for what in _SPACES)


def require_compatible(trained: Team, team: Team) -> None:
    known = {kind.name: kind for kind in trained.classes}
    for kind in team.classes:
        if kind.name not in known:
            raise BadInputError(f"the team has the class {kind.name}, but the policy knows only {', '.join(known)}")
        for what in _SPACES:
            before, now = getattr(known[kind.name], what), getattr(kind, what)
            if _keys(before) != _keys(now):
                raise BadInputError(
                    f"class {kind.name} has the keys {_keys(now)} in its {what.replace('_', ' ')}, "
                    f"but the policy was trained on {_keys(before)}"
                )
            if _form(before) != _form(now):
                path, before, now = _first_difference(before, now)
                raise BadInputError(
                    f"class {kind.name} has the {what.replace('_', ' ')}{path} {_brief(now)}, "
                    f"but the policy was trained on {_brief(before)}"
                )


def _first_difference(before: Space, now: Space, path: str = "") -> tuple[str, Space, Space]:
    """The smallest parts that differ, and the keys that lead to them."""
    if isinstance(before, spaces.Dict | spaces.Tuple) and isinstance(now, spaces.Dict | spaces.Tuple):
        old, new = (dict(side.items() if isinstance(side, spaces.Dict) else enumerate(side)) for side in (before, now))
        for key in old if list(old) == list(new) else ():
            if _form(old[key]) != _form(new[key]):
                return _first_difference(old[key], new[key], f"{path}[{key!r}]")
    return path, before, now


def _brief(space: Space) -> str:
    return f"Box{space.shape}" if type(space) is spaces.Box else " ".join(str(space).split())


def _trim_index_vectors(weights: Mapping[str, Tensor], needed: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """For `--agent_index`: a class with fewer agents takes the first of the saved vectors."""
    indexed = [name for name in needed if name.endswith(INDEX_VECTORS) and name in weights]
    return {**weights, **{name: weights[name][: len(needed[name])] for name in indexed}}


def load_actor(actor: Actor, weights: Mapping[str, Tensor], trained: Team) -> None:
    """Load the actor's part of an algorithm's weights. Classes that the new team lacks are left out."""
    require_compatible(trained, actor.team)
    needed = actor.state_dict(prefix=ACTOR)
    zero_age_vectors = actor.age_vectors.state_dict(prefix=f"{ACTOR}age_vectors.")  # for a run that had none
    weights = zero_age_vectors | _trim_index_vectors(weights, needed)
    for name, tensor in needed.items():
        if name.endswith(INDEX_VECTORS) and name in weights and len(tensor) > (known := len(weights[name])):
            raise BadInputError(f"a class has {len(tensor)} agents, but agent_index was trained on {known}")
        if name not in weights or weights[name].shape != tensor.shape:
            found = f"has shape {list(weights[name].shape)}" if name in weights else "is missing"
            raise BadInputError(
                f"the saved weights do not fit this model: {name} {found}, and {list(tensor.shape)} is needed; "
                "keep the model settings that they were trained with"
            )
    actor.load_state_dict({name.removeprefix(ACTOR): weights[name] for name in needed})


def load_matching(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Take the tensors that fit. The others, such as a critic's on a global state of another size, stay new."""
    present = module.state_dict()
    fitting = {
        name: saved
        for name, saved in _trim_index_vectors(weights, present).items()
        if name in present and present[name].shape == saved.shape
    }
    module.load_state_dict(fitting, strict=False)
