"""`Trainer`: one worker's environments, networks and optimizer. It collects, and its algorithm learns."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch

from hetnet.learning.algorithms.algorithm import Algorithm
from hetnet.learning.assembly import Plugins, assemble, find_plugins
from hetnet.learning.collector import Collector
from hetnet.learning.optimizers import OPTIMIZERS
from hetnet.learning.running_sums import RunningSums
from hetnet.learning.updates import Update, total_loss
from hetnet.learning.upgrade import upgrade_training_state
from hetnet.parallel.protocol import SUMS, Gradient, Learner, SharedState, Stat, Sums
from hetnet.policies.critics.critic import Critic
from hetnet.policies.encoders import Encoder
from hetnet.policies.methods.method import Method
from hetnet.settings.config import Config
from hetnet.system.devices import worker_device
from hetnet.system.identity import first_copy_seed, worker_info
from hetnet.system.resources import retain_freed_memory
from hetnet_envs.registry import Factory, make
from hetnet_envs.support.records import map_tensors

FOR_POOLING = "for_pooling"  # the key under which a batch's stat carries what its updates need from all workers
SETTLED = "settled_episodes"


class Trainer(Learner):
    """Learns on this worker's share of `config.num_envs`. `env` is a factory, and the rest are subclasses."""

    default_schedule = "linear"

    def __init__(
        self,
        config: Config,
        env: Factory | str | None = None,
        model: type[Method] | str | None = None,
        *,
        algo: type[Algorithm] | str | None = None,
        critic: type[Critic] | str | None = None,
        encoder: type[Encoder] | str | None = None,
    ) -> None:
        self.config = config = config.naming(env, model, algo=algo, critic=critic, encoder=encoder)
        plugins = find_plugins(config, model=model, algo=algo, critic=critic, encoder=encoder)
        retain_freed_memory()
        self.device = worker_device(config.device)
        copies = len(worker_info().share(config.num_envs))
        self.env = make(env or config.env_name, copies, self.device, options=config.env_args, classes=config.classes)
        try:
            self._build(plugins)
        except BaseException:
            self.env.close()
            raise

    def _build(self, plugins: Plugins) -> None:
        config = self.config
        self.algorithm = assemble(self.env.team, plugins, config).to(self.device)
        self.actor = self.algorithm.actor
        self.env.wants_state = self.algorithm.reads_state
        self.params = list(self.algorithm.parameters())
        self.optimizer = OPTIMIZERS[config.optimizer].make(self.params, config.lrate)
        self.max_grad_norm = config.max_grad_norm
        self.updates_per_batch = self.algorithm.updates_per_batch
        self.collector = Collector(self.env, self.actor, self.device, config)
        self._sums = RunningSums(self.algorithm)
        self.load_worker_state(None)
        self._centre_normalizers()

    def _centre_normalizers(self) -> None:
        """On a first observation. Every worker then takes on the master's origins, with its sums."""
        first = map_tensors(lambda now: now[None, :1], self.collector.observation)
        present = torch.ones_like(first.new_life) if first.active is None else first.active
        measured = [*self.actor.measure(first, present), *self.algorithm.measure_observations(first, present)]
        for normalizer, (count, total, _) in measured:
            normalizer.origin.copy_(total / count.clamp(min=1))

    @property
    def network(self) -> Algorithm:
        """The module that holds every weight."""
        return self.algorithm

    def run_batch(self, epoch: int) -> tuple[Any, Stat]:
        algorithm = self.algorithm
        self.env.set_epoch(epoch)
        with torch.set_grad_enabled(algorithm.keeps_graph):
            rollout, stat = self.collector.collect_rollout(self.config.rollout_steps)
            batch = algorithm.prepare(rollout)
        statistics = algorithm.statistics(batch)
        seen = rollout.inputs.observation, rollout.active
        measured = chain(self.actor.measure(*seen), algorithm.measure_observations(*seen), algorithm.measure(batch))
        return batch, {
            "num_steps": self.env.num_envs * self.config.rollout_steps,
            **stat,
            SUMS: self._sums.added(measured),
            FOR_POOLING: {
                "statistics": None if statistics is None else statistics.numpy(force=True),
                "oldest_running": [self.collector.unsettled.oldest_running()],
            },
        }

    def gradients(self, batch: Any, pooled: Stat) -> Iterator[Gradient]:
        statistics, oldest_running = pooled[FOR_POOLING]["statistics"], max(pooled[FOR_POOLING]["oldest_running"])
        batch = self.algorithm.standardize(batch, None if statistics is None else torch.tensor(statistics))
        episodes = {SETTLED: self.collector.unsettled.settle(oldest_running)}
        for update in self.algorithm.updates(batch):
            gradient = self._backward(update)
            yield gradient._replace(stat=gradient.stat | episodes)
            episodes = {}

    def compute_grad(self, batch: Any) -> Stat:
        """The gradient of the whole batch, standardized over this worker alone."""
        statistics = self.algorithm.statistics(batch)
        self.collector.unsettled.settle(self.collector.unsettled.oldest_running())
        batch = self.algorithm.standardize(batch, None if statistics is None else statistics.cpu())
        return self._backward(self.algorithm.update(batch)).stat

    def _backward(self, update: Update) -> Gradient:
        if not update.steps:
            return Gradient(0, {}, finite=True)
        loss, stat = total_loss(update)
        if not self.config.random:
            loss.backward()
        return Gradient(update.steps, stat, math.isfinite(loss.item()))

    def sums(self) -> Sums:
        return self._sums.read()

    def adopt(self, shared_state: SharedState) -> None:
        self.actor.progress = shared_state.progress
        self._sums.write(shared_state.sums)

    def worker_state(self) -> dict[str, Any]:
        return {
            "copies": self.env.num_envs,
            "collector": self.collector.state_dict(),
            "algorithm": self.algorithm.worker_state(),
        }

    def load_worker_state(self, state: dict[str, Any] | None) -> None:
        self.collector.reset(first_copy_seed(self.config.seed, worker_info(), self.config.num_envs))
        if state is not None and state["copies"] == self.env.num_envs:
            if state["collector"] is not None:
                self.collector.load_state_dict(state["collector"])
            if state["algorithm"]:
                self.algorithm.load_worker_state(state["algorithm"])

    def upgrade(self, state: dict[str, Any]) -> dict[str, Any]:
        return upgrade_training_state(state, self.params, self.collector)

    def close(self) -> None:
        self.env.close()
