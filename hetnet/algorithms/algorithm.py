"""The base of all algorithms. The trainer collects a rollout, and an algorithm turns it into updates."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from hetnet.algorithms.returns import discounted_so_far
from hetnet.algorithms.targets import Target
from hetnet.algorithms.updates import Update
from hetnet.communication.messages import NOTHING
from hetnet.layers.normalizer import Measured
from hetnet.layers.scalars import Plugin
from hetnet.networks.actor import Actor
from hetnet.networks.critics.critic import Critic
from hetnet.networks.critics.team_view import AgentViews, TeamView
from hetnet.networks.heads import ActionHead
from hetnet.rollouts.replay_buffer import ReplayBuffer
from hetnet.rollouts.reward_terms import RewardTerms
from hetnet.rollouts.rollout import Rollout
from hetnet.settings.config import Config
from hetnet.settings.defaults import Tuning
from hetnet.system.errors import BadInputError
from hetnet_envs.interface import Observation
from hetnet_envs.team import Team


class Algorithm(Plugin):
    """It holds the actor and whatever else it trains. All its parameters are optimized, shared and saved.

    For each rollout, a worker calls `prepare`, `statistics`, `standardize` and then `updates`.
    """

    defaults: Mapping[str, Any] | Tuning = NOTHING  # default settings; a subclass's override its parent's
    head: type[ActionHead] = ActionHead  # the actor's last layer, one for each class of agents
    keeps_graph = False  # if true, the rollout's outputs keep their autograd graph, for one update
    reads_state = False  # it needs `observation.state`
    updates_per_batch = 1  # how many `updates` yields; workers in lockstep must agree on it
    update_period: int | None = None  # if updates this far apart run the same code, they share a recording
    segment_buffer: ReplayBuffer | None = None  # the trainer saves it, and keeps it in memory that outlasts the worker
    reward_terms: RewardTerms  # set once it is built, so that their weights are trained and saved with its own

    def __init__(self, actor: Actor, make_critic: Callable[[], Critic], settings: Config) -> None:
        super().__init__()
        self.actor, self.make_critic, self.settings = actor, make_critic, settings
        actor.scalars.attach(self)

    @property
    def progress(self) -> Tensor | float:
        """The share of the run's steps that is done; a tensor if the class is recordable."""
        return self.scalars.progress_for(self)

    @classmethod
    def refusal(cls, team: Team, settings: Config) -> str | None:
        """Why it cannot train this team with these settings, or None. The message is `algo NAME <this text>`."""
        return None

    def before_rollout(self) -> None:
        """Called in each worker, and never recorded."""

    def after_load(self) -> None:
        """Called after `--load` has set the weights that the checkpoint has."""

    def after_step(self) -> None:
        """The optimizer has stepped. Changes to the parameters made here reach every worker."""

    def reset(self, num_envs: int) -> None:
        """Called when this worker's environments start new episodes from scratch."""

    def prepare(self, rollout: Rollout) -> Any:
        """Turn a rollout into the batch that `statistics`, `standardize` and `updates` get."""
        return rollout

    def statistics(self, batch: Any) -> Tensor | None:
        """Sums over this worker's batch. The trainer adds them up over all workers, for `standardize`."""
        return None

    def standardize(self, batch: Any, statistics: Any) -> Any:
        """Return the batch, normalized with the `statistics` of all workers."""
        return batch

    def updates(self, batch: Any) -> Iterator[Update]:
        """Yield the batch's updates. The optimizer steps after each."""
        yield self.update(batch)

    def update(self, batch: Any) -> Update:
        """The losses of a batch under the present weights."""
        raise NotImplementedError("an algorithm must define update, or updates")

    def measure_observations(self, observation: Observation, active: Tensor) -> Iterator[Measured]:
        """Yield each observation normalizer of the critics, with the moments that these steps add to it."""
        for observer in self._observers:
            yield from observer.measure(observation, active)

    @cached_property
    def _observers(self) -> list[Critic | TeamView | AgentViews]:
        """Target networks are skipped, since they share their sources' normalizers."""
        targets: set[nn.Module] = {child for child in self.children() if isinstance(child, Target)}
        return [part for _, part in self.named_modules(targets) if isinstance(part, Critic | TeamView | AgentViews)]

    def measure(self, batch: Any) -> Iterator[Measured]:
        """Yield any other normalizer of the algorithm's, with the moments that the batch adds to it."""
        return iter(())

    def batch_metrics(self, batch: Any) -> dict[str, Tensor]:
        """Single numbers to log about a batch, before it is standardized."""
        return {}

    def worker_state(self) -> dict[str, Any]:
        """Tensors and plain data that belong to this worker alone, such as a buffer, for a resume."""
        return {}

    def load_worker_state(self, state: dict[str, Any]) -> None:
        """Restore a `worker_state`. Not called for a worker that starts afresh."""


class ReturnTracking(Algorithm):
    """Carries each agent's discounted reward so far from rollout to rollout. Value targets are scaled by it."""

    _earned = torch.zeros(())

    def _earned_so_far(self, reward: Tensor, new_life: Tensor) -> Tensor:
        earned = discounted_so_far(reward, new_life, self._earned.to(reward), self.scalars["gamma"])
        self._earned = earned[-1].nan_to_num(0, 0, 0)
        return earned

    def reset(self, num_envs: int) -> None:
        self._earned = torch.zeros(num_envs, len(self.actor.team.agents))

    def worker_state(self) -> dict[str, Any]:
        return {"earned": self._earned}

    def load_worker_state(self, state: dict[str, Any]) -> None:
        self._earned = state["earned"]


def require_within(name: str, value: float, least: float, most: float) -> None:
    """Refuse an `algo_args` value outside these bounds. Integer bounds also require an integer."""
    whole = isinstance(least, int)
    if not (isinstance(value, int if whole else int | float) and least <= value <= most):
        kind = "a whole number" if whole else "a number"
        raise BadInputError(f"algo_args has {name}={value!r}, but it must be {kind} from {least:g} to {most:g}")
