"""Loading weights into a team of another size."""

from collections.abc import Mapping

from gymnasium import spaces
from torch import Tensor

from hetnet.policies.network import TeamNetwork
from hetnet.system.errors import BadInputError
from hetnet_envs.spaces import Space, choices_of, leaves
from hetnet_envs.team import Team

_STATE_ENCODER = "critic.state."


def _form(space: Space) -> list[tuple[object, ...]]:
    """What the weights depend on. A Box's bounds may differ, since they often count the agents."""
    return [(type(leaf), leaf.shape, choices_of(leaf)) for leaf in leaves(space)]


def require_compatible(trained: Team, team: Team) -> None:
    known = {kind.name: kind for kind in trained.classes}
    for kind in team.classes:
        if kind.name not in known:
            raise BadInputError(f"the team has the class {kind.name}, but the policy knows only {', '.join(known)}")
        for what in ("observation_space", "action_space"):
            before, now = getattr(known[kind.name], what), getattr(kind, what)
            if _form(before) != _form(now):
                raise BadInputError(
                    f"class {kind.name} has the {what.replace('_', ' ')} {_brief(now)}, "
                    f"but the policy was trained on {_brief(before)}"
                )


def _brief(space: Space) -> str:
    return f"Box{space.shape}" if isinstance(space, spaces.Box) else " ".join(str(space).split())


def load_weights(network: TeamNetwork, weights: Mapping[str, Tensor], trained: Team) -> None:
    """Classes that the new team lacks are left out. A global state that has changed size keeps its new encoder."""
    require_compatible(trained, network.team)
    own = network.state_dict()
    old_state, new_state = trained.state_space, network.team.state_space
    same_state = old_state is not None and new_state is not None and _form(old_state) == _form(new_state)
    for name, tensor in own.items():
        if name.startswith(_STATE_ENCODER) and not same_state:
            continue
        if name not in weights or weights[name].shape != tensor.shape:
            found = f"has shape {list(weights[name].shape)}" if name in weights else "is missing"
            raise BadInputError(
                f"the saved weights do not fit this model: {name} {found}, and {list(tensor.shape)} is needed; "
                "keep the model settings that they were trained with"
            )
        own[name] = weights[name]
    network.load_state_dict(own)
