"""A JaxMARL environment, stepped on the CPU as one compiled function over a block of environments.

An agent that dies stays to the end of the episode, since the package goes on paying it. Nobody hears it any more.
"""

import pickle
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from hetnet_envs.adapters.jaxmarl_games import Game, jax, make_game
from hetnet_envs.interface import Observation, TeamEnv, Transition
from hetnet_envs.support.errors import BadInputError
from hetnet_envs.team import Team, find_classes

BLOCK = 64  # environments in each call, so that one compilation serves training, checks and evaluation alike
STATE, SHAPING = "world_state", "shaped_reward"  # the package's keys, among the observations and the infos
jnp = jax.numpy


class View(NamedTuple):
    """An observation's arrays."""

    features: tuple[Any, ...]
    masks: tuple[Any, ...] | None
    state: Any
    alive: Any
    is_new: Any


class Compiled:
    """The game's functions, for a block. What they carry is each environment's key and state."""

    def __init__(self, game: Game, classes: Mapping[str, Sequence[str]] | None) -> None:
        self.game, self.env = game, game.env
        seen, _ = jax.eval_shape(self.env.reset, jax.random.PRNGKey(0))
        if not (isinstance(seen, Mapping) and all(hasattr(seen.get(agent), "shape") for agent in self.env.agents)):
            raise BadInputError(f"JaxMARL's {self.env.name} does not give one array for each agent, as training needs")
        found = {
            agent: (game.observation_space(seen[agent].shape), game.action_space(agent)) for agent in self.env.agents
        }
        state_space = spaces.Box(-np.inf, np.inf, seen[STATE].shape, np.float32) if STATE in seen else None
        self.team = Team(find_classes(found, classes), state_space)
        self.begin, self.step = jax.jit(jax.vmap(self._begin)), jax.jit(self._step)
        self.where = jax.jit(_where)

    def _begin(self, key: Any) -> tuple[Any, View]:
        key, first = jax.random.split(key)
        state, view = self._start(first)
        return (key, state), view

    def _start(self, key: Any) -> tuple[Any, View]:
        seen, state = self.env.reset(key)
        # A first state's weak types would make the second step another function to compile.
        state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)
        return state, self._view(seen, state, jnp.ones(len(self.team.agents), bool), True)

    def _view(self, seen: Any, state: Any, alive: Any, is_new: bool) -> View:
        def by_class(values: Mapping[str, Any], dtype: Any) -> tuple[Any, ...]:
            return tuple(
                jnp.stack([values[agent].ravel() for agent in kind.agents]).astype(dtype) for kind in self.team.classes
            )

        has_choices = not any(isinstance(kind.action_space, spaces.Box) for kind in self.team.classes)
        masks = self.game.masks(state) if has_choices else None
        whole = seen[STATE].ravel().astype(jnp.float32) if STATE in seen else None
        return View(
            by_class(seen, jnp.float32), by_class(masks, bool) if masks else None, whole, alive, jnp.array(is_new)
        )

    def _play(self, key: Any, state: Any, actions: Sequence[Any]) -> tuple[Any, View, dict[str, Any]]:
        """One environment's step, with no restart."""
        chosen = {
            agent: columns.reshape(kind.action_space.shape)
            for kind, by_agent in zip(self.team.classes, actions, strict=True)
            for agent, columns in zip(kind.agents, by_agent, strict=True)
        }
        seen, after, rewards, dones, infos = self.env.step_env(key, state, chosen)
        after = jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype), state, after)
        done, agents = dones["__all__"], self.team.agents

        def by_agent(values: Any) -> Any:
            listed = [values[agent] for agent in agents] if isinstance(values, Mapping) else values
            return jnp.broadcast_to(jnp.asarray(listed, jnp.float32).squeeze(), len(agents))

        in_order = agents == list(self.env.agents)
        shapes = [(), (len(agents),)] if in_order else [()]
        metrics = {
            name: by_agent(values)
            for name, values in infos.items()
            if name == SHAPING or getattr(values, "shape", None) in shapes
        }
        alive, truncated = by_agent(dones) == 0, done & self.game.is_out_of_time(after)
        result = {"reward": by_agent(rewards), "done": done, "success": self.game.has_won(after), "infos": metrics}
        result |= {"truncated": by_agent(truncated) > 0, "terminated": by_agent(done & ~truncated) > 0}
        return after, self._view(seen, after, alive, False), result

    def _step(self, carried: Any, actions: Sequence[Any]) -> tuple[Any, View, View, dict[str, Any]]:
        """The keys are split as in the package's own `step`, which would lose the final observation."""
        keys, used = jax.vmap(jax.random.split, out_axes=1)(carried[0])
        for_step, for_reset = jax.vmap(jax.random.split, out_axes=1)(used)
        state, final, result = jax.vmap(self._play)(for_step, carried[1], actions)
        state, view = jax.lax.cond(
            result["done"].any(),
            lambda: _where(result["done"], jax.vmap(self._start)(for_reset), (state, final)),
            lambda: (state, final),
        )
        return (keys, state), view, final, result


def _where(flags: Any, chosen: Any, others: Any) -> Any:
    return jax.tree.map(lambda new, old: jnp.where(flags.reshape(-1, *[1] * (old.ndim - 1)), new, old), chosen, others)


@lru_cache(maxsize=4)
def _compiled(name: str, pickled: bytes) -> Compiled:
    """Kept, since each evaluation opens the environment again. Options are pickled only to be hashable."""
    options, classes = pickle.loads(pickled)
    return Compiled(make_game(name, options), classes)


class JaxMarlBatch(TeamEnv):
    """Environment i of `reset(seed)` draws from `PRNGKey(seed + i)`, which it splits at the reset and each step."""

    def __init__(
        self,
        name: str,
        options: Mapping[str, Any],
        num_envs: int,
        device: torch.device,
        classes: Mapping[str, Sequence[str]] | None,
    ) -> None:
        self.cpu = jax.devices("cpu")[0]
        with jax.default_device(self.cpu):
            self.compiled = _compiled(name, pickle.dumps((dict(options), classes or None)))
        self.team, self.num_envs, self.device = self.compiled.team, num_envs, device
        self.blocks = -(-num_envs // BLOCK)

    def reset(self, seed: int) -> Observation:
        keys = np.zeros((self.blocks * BLOCK, 2), np.uint32)
        keys[:, 1] = (seed + np.arange(len(keys))) % 2**32
        begun = [self.compiled.begin(jax.device_put(block, self.cpu)) for block in np.split(keys, self.blocks)]
        self.carried, views = map(list, zip(*begun, strict=True))
        return self._observation(views)

    def drop_episodes(self, which: Tensor) -> Observation:
        begun, views = zip(*(self.compiled.begin(keys) for keys, _ in self.carried), strict=True)
        self.carried = list(map(self.compiled.where, self._blocks(which), begun, self.carried))
        return self._observation(views)

    def step(self, actions: Sequence[Tensor]) -> Transition:
        by_class = [self._blocks(chosen if chosen.is_floating_point() else chosen.int()) for chosen in actions]
        stepped = map(self.compiled.step, self.carried, zip(*by_class, strict=True))
        self.carried, views, finals, results = map(list, zip(*stepped, strict=True))
        result = self._tensors(results)
        final = self._observation(finals) if result["done"].any() else None
        return Transition(self._observation(views), **result, final=final, shaping=result["infos"].get(SHAPING))

    def _blocks(self, values: Tensor) -> list[Any]:
        rows = values.numpy(force=True)
        if spare := self.blocks * BLOCK - len(rows):
            rows = np.concatenate([rows, np.zeros((spare, *rows.shape[1:]), rows.dtype)])
        return [rows[start : start + BLOCK] for start in range(0, len(rows), BLOCK)]

    def _tensors(self, by_block: Sequence[Any]) -> Any:
        def joined(*blocks: Any) -> Tensor:
            return torch.from_numpy(np.concatenate(blocks)[: self.num_envs]).to(self.device)

        return jax.tree.map(joined, *by_block)

    def _observation(self, views: Sequence[View]) -> Observation:
        view: View = self._tensors(views if self.wants_state else [view._replace(state=None) for view in views])
        hears = view.alive[:, :, None] & view.alive[:, None] if self.compiled.game.agents_may_die else None
        return Observation(
            view.features, view.is_new[:, None].expand_as(view.alive), None, view.masks, state=view.state, hears=hears
        )

    def state_dict(self) -> dict[str, Any]:
        """As bytes, since torch lacks some of JAX's types."""
        leaves = jax.tree.leaves(self.carried)
        return {"leaves": [torch.from_numpy(np.array(leaf).ravel().view(np.uint8)) for leaf in leaves]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        leaves, form = jax.tree.flatten(self.carried)
        arrays = [
            saved.numpy().view(like.dtype).reshape(like.shape)
            for saved, like in zip(state["leaves"], leaves, strict=True)
        ]
        self.carried = jax.device_put(jax.tree.unflatten(form, arrays), self.cpu)
