"""`Trainer`: one worker's environments, network and losses."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hetnet.learning import losses
from hetnet.learning.batches import Batch, Scores, prepare
from hetnet.learning.collector import Player
from hetnet.learning.running_sums import RunningSums
from hetnet.learning.soap import Soap
from hetnet.parallel.protocol import SUMS, Learner, SharedState, Stat, Sums
from hetnet.policies.by_class import split
from hetnet.policies.method import Method
from hetnet.policies.methods import find_method
from hetnet.policies.network import TeamNetwork
from hetnet.settings.config import Config
from hetnet.system.devices import worker_device
from hetnet.system.identity import first_copy_seed, worker_info
from hetnet.system.resources import retain_freed_memory
from hetnet_envs.registry import Factory, make
from hetnet_envs.support.records import map_tensors

MOMENTS = "advantage_moments"
# Of the returns' deviation. Once a task is solved, advantages are mostly noise, which must not be blown up to size 1.
LEAST_ADVANTAGE_SCALE = 0.1
LOSS_TERMS = ("policy_loss", "value_loss", "entropy", "approx_kl")


def make_optimizer(name: str, params: Iterable[Tensor], lrate: float) -> torch.optim.Optimizer:
    if name == "soap":
        return Soap(params, lrate)
    if name == "rmsprop":
        return torch.optim.RMSprop(params, lrate, alpha=0.97, eps=1e-6, foreach=True)  # the reference programs' values
    return torch.optim.Adam(params, lrate, fused=True) if name == "adam" else torch.optim.SGD(params, lrate)


class Trainer(Learner):
    """A2C or PPO on this worker's share of `config.num_envs`. `env` is a factory and `model` a `Method` subclass."""

    default_schedule = "linear"

    def __init__(self, config: Config, env: Factory | str | None = None, model: type[Method] | None = None) -> None:
        self.config = config = config.naming(env, model)
        retain_freed_memory()
        self.device = worker_device(config.device)
        copies = len(worker_info().share(config.num_envs))
        self.env = make(env or config.env_name, copies, self.device, options=config.env_args, classes=config.classes)
        self.network = TeamNetwork(self.env.team, find_method(model or config.model), config, config).to(self.device)
        self.env.wants_state = self.network.critic.state is not None
        self.params = list(self.network.parameters())
        self.optimizer = make_optimizer(config.optimizer, self.params, config.lrate)
        self.max_grad_norm = config.max_grad_norm
        self._minibatches = config.minibatches if config.algo == "ppo" else 1
        self.rounds = config.ppo_epochs * config.minibatches if config.algo == "ppo" else 1
        self._player = Player(self.env, self.network, self.device, config.gamma)
        self._sums = RunningSums(self.network)
        self._progress = 0.0
        self.load_worker_state(None)

    def run_batch(self, epoch: int) -> tuple[Batch, Stat]:
        self.env.set_epoch(epoch)
        # A2C learns from a rollout once, before any step, so the graph made while acting serves its backward pass.
        with torch.set_grad_enabled(self.config.algo == "a2c"):
            rollout = self._player.play(self.config.rollout_steps)
            batch = prepare(rollout, self.network, self.config)
        steps = self.env.num_envs * self.config.rollout_steps
        return batch, {
            "num_steps": steps,
            **rollout.stat,
            MOMENTS: self._moments(batch),
            SUMS: self._sums.measure(batch),
        }

    def compute_grad(self, batch: Batch) -> Stat:
        """The gradient of the whole batch, with advantages normalized over this worker alone."""
        return self._backward(self._normalized(batch, self._moments(batch)))

    def compute_round(self, batch: Batch, index: int, own: Stat, pooled: Stat) -> tuple[float, Stat]:
        if index == 0:
            self._ready = self._normalized(batch, pooled[MOMENTS])
        batch = self._ready
        if index == self.rounds - 1:
            del self._ready
        if self._minibatches > 1:
            if index % self._minibatches == 0:
                self._choices = torch.randperm(self.env.num_envs, device=self.device).tensor_split(self._minibatches)
            copies = self._choices[index % self._minibatches]
            batch = map_tensors(lambda whole: whole.index_select(1, copies), batch)
        steps = batch.active.shape[0] * batch.active.shape[1]
        return steps, self._backward(batch) if steps else {}

    def rescore(self, batch: Batch) -> Scores:
        """The batch's actions and values under the present weights."""
        outputs = self.network.replay(batch.inputs, batch.first_hidden[0])
        value = self.network.critic(outputs.features, batch.inputs.observation)
        return Scores(*self.network.score(outputs, batch.samples), value)

    def _moments(self, batch: Batch) -> Sums:
        """`[3, classes]`: the count, sum and sum of squares of each class's advantages."""
        advantage, active = batch.advantage.double(), batch.active
        by_agent = torch.stack([active, active * advantage, active * advantage.square()]).sum((1, 2)).cpu()
        return np.stack([own.sum(1).numpy() for own in split(by_agent, self.env.team, 1)], 1)

    def _normalized(self, batch: Batch, moments: Sums) -> Batch:
        """With standardized advantages, and returns in the critic's units."""
        count, total, squares = np.repeat(moments, self.env.team.counts, axis=1)
        mean = total / np.maximum(count, 1)
        deviation = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
        shift, scale = torch.tensor(np.stack([mean, deviation]), dtype=torch.float32, device=self.device)
        return_mean, return_deviation = self.network.critic.units()
        advantage = (batch.advantage - shift) / scale.maximum(LEAST_ADVANTAGE_SCALE * return_deviation)
        # With no discount, bootstrapping past time limits lets all values sink together without end, and the errors of
        # a critic that chases them drown the advantages. So it learns only how states differ.
        returns = batch.returns - shift if self.config.gamma == 1 else batch.returns
        return batch._replace(advantage=advantage, returns=(returns - return_mean) / return_deviation)

    def _backward(self, batch: Batch) -> Stat:
        config, old, advantage = self.config, batch.scores, batch.advantage
        if config.algo == "a2c":
            new = old
            policy = losses.policy_gradient_loss(new.log_prob, advantage)
        else:
            new = self.rescore(batch)
            policy = losses.clipped_surrogate_loss(new.log_prob, old.log_prob, advantage, config.clip_ratio)
        value = losses.value_loss(new.value, batch.returns)
        drift = (new.log_prob - old.log_prob).detach().square() / 2
        terms = (torch.stack([policy, value, new.entropy, drift, torch.ones_like(drift)]) * batch.active).sum((1, 2, 3))

        final_entr = config.entr if config.entr_final is None else config.entr_final
        entr = config.entr + self._progress * (final_entr - config.entr)
        if not config.random:
            # Summed over steps but averaged over the team, so that a gradient's size does not grow with the team's.
            ((terms[0] + config.value_coeff * terms[1] - entr * terms[2]) / len(self.env.team.agents)).backward()
        return dict(zip((*LOSS_TERMS, "scored_actions"), terms.tolist(), strict=True))

    def sums(self) -> Sums:
        return self._sums.read()

    def adopt(self, shared_state: SharedState) -> None:
        self._progress = shared_state.progress
        self._sums.write(shared_state.sums)

    def worker_state(self) -> dict[str, Any] | None:
        return self._player.state_dict()

    def load_worker_state(self, state: dict[str, Any] | None) -> None:
        self._player.reset(first_copy_seed(self.config.seed, worker_info(), self.config.num_envs))
        if state is not None and len(state["tensors"][0]) == self.env.num_envs:
            self._player.load_state_dict(state)

    def close(self) -> None:
        self.env.close()
