"""`Trainer`: one worker's environments, networks and optimizer. It collects, and its algorithm learns."""

import pickle
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet import ops
from hetnet.algorithms.algorithm import Algorithm
from hetnet.algorithms.multipliers import regulate_multipliers
from hetnet.algorithms.optimizers import Uncompiled
from hetnet.algorithms.optimizers.choices import OPTIMIZERS
from hetnet.algorithms.regulating import regulate_entropy, regulate_rate
from hetnet.algorithms.updates import Totals, Update, sitting_out, total_loss
from hetnet.communication.methods.method import Method
from hetnet.compiler import is_recordable
from hetnet.distributed.protocol import MOMENTS, Gradient, Learner, Moments, SharedState, Stat, add_stats
from hetnet.distributed.shared_memory import Allocate
from hetnet.layers.precision import chosen_precision, set_precision
from hetnet.networks.critics.critic import Critic
from hetnet.networks.encoders import Encoder
from hetnet.networks.transfer import load_matching
from hetnet.rollouts.collector import Collector, Counts
from hetnet.rollouts.environment import adapter_of, make_environment, wrapper_statistics
from hetnet.rollouts.lineup import NO_SCRIPTS, Lineup, Scripts, given_scripts
from hetnet.rollouts.opponents.opposed import Opposed
from hetnet.rollouts.partners import Partnered
from hetnet.rollouts.replay_buffer import share_out
from hetnet.rollouts.reward_terms import RewardTerm
from hetnet.rollouts.rollout import Rollout
from hetnet.runs.assembly import Plugins, assemble, find_plugins
from hetnet.runs.chained_updates import can_chain, run_chained
from hetnet.runs.recording import Recordings
from hetnet.runs.running_moments import RunningMoments
from hetnet.runs.upgrade import upgrade_training_state
from hetnet.settings.config import Config
from hetnet.settings.schedules import ACTOR_LEARNS, NO_STEERING, Steering, rate_factor, scalars_at
from hetnet.storage.experiment import fingerprint
from hetnet.system.devices import worker_device
from hetnet.system.identity import first_env_seed, worker_info
from hetnet.system.resources import retain_freed_memory, usable_cpus
from hetnet_envs.adapters.pettingzoo_batch import PettingZooBatch
from hetnet_envs.adapters.registrations import Registrations
from hetnet_envs.registry import Factory
from hetnet_envs.support.records import map_tensors
from hetnet_envs.team import Team
from hetnet_envs.wrappers.wrapper import layers

FOR_POOLING = "for_pooling"  # the key under which a batch's stat carries what its updates need from all workers
COMPLETED = "settled_episodes"
SCALARS_READ = "scalars_read"


class Played(NamedTuple):
    """A collected batch, with the tensors that its stat is made from."""

    batch: Any
    rollout: Rollout | None  # kept if the reward terms learn from it
    counts: Counts
    statistics: Tensor | None
    added_moments: Tensor


class Start(NamedTuple):
    """What `fit` knows of a run beyond its settings."""

    progress: float = 0.0
    steering: Steering = NO_STEERING
    scripts: Scripts = NO_SCRIPTS
    team: Team | None = None  # every worker orders agents and Dict keys as this team does
    wrapper_statistics: Sequence[Any] = ()
    pays_late: bool = False  # the environment is known to reward agents after they have terminated
    weights: Mapping[str, Tensor] | None = None  # of the run that `load` names, or of a clone
    ids: Registrations | None = None  # the environment ids that the master knows
    precision: str | None = None  # what `auto` has come to, so that all workers agree


class Trainer(Learner):
    """Learns on this worker's share of `config.num_envs`. `env` is a factory; the other arguments are classes."""

    default_schedule = "linear"
    _unplayed_options: bytes | None  # the pickled options of the last reset, until its episodes have had a step
    _rollout: Rollout | None = None  # the latest, if the reward terms learn from it

    def __init__(
        self,
        config: Config,
        env: Factory | str | None = None,
        model: type[Method] | str | None = None,
        *,
        algo: type[Algorithm] | str | None = None,
        critic: type[Critic] | str | None = None,
        encoder: type[Encoder] | str | None = None,
        reward_terms: Sequence[type[RewardTerm] | str] | None = None,
        _start: Start = Start(),  # noqa: B008
    ) -> None:
        if _start.ids:
            _start.ids.restore()
        classes: dict[str, Any] = {"model": model, "algo": algo, "critic": critic, "encoder": encoder}
        classes["reward_terms"] = reward_terms
        self.config = config = config.naming(env, **classes).with_class_defaults(algo)
        plugins = find_plugins(config, **classes)
        retain_freed_memory()
        self.device = worker_device(config.device)
        self.precision = _start.precision or chosen_precision(config.precision, self.device)
        num_envs = len(worker_info().share(config.num_envs))
        self.reset_options = config.reset_options(_start.progress, _start.steering.options)
        self.lineup = Lineup(
            plugins.parts, {**given_scripts(config.saved(), importing=False), **_start.scripts}, config.trust_code
        )
        source = env or config.env_name
        self.env = make_environment(config, source, num_envs, self.device, self.reset_options, self.lineup, _start.team)
        self.wrapper_statistics = wrapper_statistics(self.env)
        if self.wrapper_statistics.fits(_start.wrapper_statistics):
            self.wrapper_statistics.write(_start.wrapper_statistics)
        if isinstance(adapter := adapter_of(self.env), PettingZooBatch):
            adapter.credit_late_rewards(_start.pays_late)
        try:
            self.env = Partnered(self.env, config, self.device, self.lineup) if config.partners else self.env
            self._with_others = next(
                (layer for layer in layers(self.env) if isinstance(layer, Opposed | Partnered)), None
            )
            self._pool = self._with_others and self._with_others.pool
            self._build(plugins)
            if _start.weights is not None:
                load_matching(self.algorithm, _start.weights)
                self.algorithm.after_load()
        except BaseException:
            self.env.close()
            raise

    def _build(self, plugins: Plugins) -> None:
        config = self.config
        self.algorithm = assemble(self.env.team, plugins, config).to(self.device)
        self.actor, self.scalars = self.algorithm.actor, self.algorithm.actor.scalars
        set_precision(self.algorithm, self.precision)
        self.env.wants_state = self.algorithm.reads_state
        self.params = list(self.algorithm.parameters())
        self.optimizer = OPTIMIZERS[config.optimizer].make(self.params, config.lrate)
        if isinstance(self.optimizer, Uncompiled) and config.strategy == "sync" and self.device.type == "cpu":
            self.optimizer.threads = min(config.nprocesses, usable_cpus())
        terms = self.algorithm.reward_terms
        self.updates_per_batch = self.algorithm.updates_per_batch + terms.have_losses
        self._params_of_terms = list(terms.parameters())
        self.collector = Collector(self.env, self.actor, terms, self.device, config)
        self._moments = RunningMoments(self.algorithm, self.wrapper_statistics)
        self._recordings = Recordings(self.algorithm, self.collector)
        self.load_worker_state(None)
        self._centre_normalizers()
        self._note_masks()

    def _note_masks(self) -> None:
        """Note in the team which classes of a batched environment have action masks, so that `Policy.act` asks."""
        masks = self.collector.observation.action_masks
        if masks and not adapter_of(self.env):
            pairs = zip(self.actor.team.classes, masks, strict=True)
            classes = [replace(kind, masks="apart" if mask.shape[-1] else None) for kind, mask in pairs]
            self.actor.team = replace(self.actor.team, classes=classes)

    def _centre_normalizers(self) -> None:
        """Set the normalizers' origins from the first observation. Every worker later takes on the master's."""
        first = map_tensors(lambda now: now[None, :1], self.collector.observation)
        present = first.present()
        measured = [*self.actor.measure(first, present), *self.algorithm.measure_observations(first, present)]
        for normalizer, (count, total, _) in measured:
            normalizer.origin.copy_(total / count.clamp(min=1))

    @property
    def max_grad_norm(self) -> float:
        return self.scalars.number("max_grad_norm")

    @property
    def compute(self) -> dict[str, Any]:
        """For the logs: the kernels and the precision in use, and whether batches run as recorded programs."""
        library = ops.loaded() if ops.serves(*self.params) else None
        return {
            "kernels": library.name if library else ops.OFF,
            "precision": self.precision,
            "replays": self._recordings.active,
        }

    def run_batch(self, epoch: int) -> tuple[Any, Stat]:
        self._before_rollout(epoch)
        played = self._recordings.begin_batch(self._play)
        self._rollout = played.rollout
        return played.batch, self._stat(played)

    def gradients(self, batch: Any, pooled: Stat) -> Iterator[Gradient]:
        """The algorithm's updates, then the reward terms' if they have losses."""
        algorithm, run = self.algorithm, self._recordings.run
        batch, episodes = self._pool_statistics(batch, pooled)
        updates, period = algorithm.updates(batch), algorithm.update_period or algorithm.updates_per_batch
        for index in range(self.updates_per_batch):
            if index < algorithm.updates_per_batch:
                totals = run(index % period, partial(self._differentiate, updates.__next__))
            else:
                totals = run("reward_terms", partial(self._differentiate, self._update_of_terms))
            gradient = totals.gradient()
            yield gradient._replace(stat=gradient.stat | episodes) if index == 0 else gradient
        self._recordings.end_batch(updates)

    def update_alone(self, batch: Any, pooled: Stat) -> list[tuple[Gradient, float]] | None:
        algorithm, has_terms = self.algorithm, self.algorithm.reward_terms.have_losses
        keys = [*range(algorithm.updates_per_batch), *["reward_terms"] * has_terms]
        is_plain = (
            not algorithm.update_period and getattr(algorithm.after_step, "__func__", None) is Algorithm.after_step
        )
        if not (is_plain and type(self) is Trainer and (recorded := self._recordings.recorded(keys))):
            return None
        programs, updates = zip(*recorded, strict=True)
        if not can_chain(self.optimizer, self.flat, updates):
            return None
        _, episodes = self._pool_statistics(batch, pooled)
        norms = run_chained(programs, updates, self.optimizer, self.flat, self.max_grad_norm)
        self._recordings.end_batch(iter(()))
        first, *others = (totals.gradient() for totals in updates)
        return list(zip([first._replace(stat=first.stat | episodes), *others], norms, strict=True))

    def _pool_statistics(self, batch: Any, pooled: Stat) -> tuple[Any, Stat]:
        """The batch, standardized over all workers, and the stat of the episodes that may now be counted."""
        statistics = pooled[FOR_POOLING]["statistics"]
        statistics = None if statistics is None else torch.tensor(statistics)
        batch = self._recordings.run("standardize", partial(self.algorithm.standardize, batch), statistics)
        return batch, {COMPLETED: self.collector.pending.release(max(pooled[FOR_POOLING]["oldest_running"]))}

    def compute_grad(self, batch: Any) -> Stat:
        """For a loop of your own: one gradient of the whole batch, standardized over this trainer alone."""
        statistics = self.algorithm.statistics(batch)
        self.collector.pending.release(self.collector.pending.oldest_running())
        batch = self.algorithm.standardize(batch, None if statistics is None else statistics.cpu())
        updates = [self.algorithm.update(batch), *([self._update_of_terms()] if self._rollout else [])]
        return add_stats(self._backward(update).gradient().stat for update in updates)

    def _before_rollout(self, epoch: int) -> None:
        self.algorithm.before_rollout()
        if options := self.config.task_ramp(epoch) | self.reset_options:
            self.env.set_options(options)
        # A worker that has just started hears only now how far the run has come.
        if self._unplayed_options not in (None, pickle.dumps(self.reset_options)):
            self._start_episodes()
        self._unplayed_options = None
        if self._with_others:
            self._with_others.renew_pool(self.actor)
        self.collector.stagger()

    def _start_episodes(self) -> None:
        self.collector.reset(first_env_seed(self.config.seed, worker_info(), self.config.num_envs))
        self._unplayed_options = pickle.dumps(self.reset_options)  # they may hold arrays, which == cannot compare

    def _play(self) -> Played:
        algorithm = self.algorithm
        with torch.set_grad_enabled(algorithm.keeps_graph):
            rollout, counts = self.collector.collect_rollout(self.config.rollout_steps)
            batch = algorithm.prepare(rollout)
        seen = rollout.observation, rollout.active
        measured = chain(self.actor.measure(*seen), algorithm.measure_observations(*seen), algorithm.measure(batch))
        with torch.no_grad():
            for name, number in algorithm.batch_metrics(batch).items():
                counts.metrics[name] = torch.stack([number, torch.ones_like(number)])
        kept = rollout if algorithm.reward_terms.have_losses else None
        return Played(batch, kept, counts, algorithm.statistics(batch), self._moments.added(measured))

    def _stat(self, played: Played) -> Stat:
        statistics, added_moments = map_tensors(Tensor.clone, (played.statistics, played.added_moments))
        return {
            "num_steps": self.env.num_envs * self.config.rollout_steps,
            **self.collector.count(played.counts),
            MOMENTS: self._moments.with_wrappers(added_moments),
            SCALARS_READ: dict.fromkeys(self.scalars.read, 1),
            FOR_POOLING: {
                "statistics": None if statistics is None else statistics.numpy(force=True),
                "oldest_running": [self.collector.pending.oldest_running()],
            },
        }

    def _update_of_terms(self) -> Update:
        assert self._rollout is not None
        if not any(param.requires_grad for param in self._params_of_terms):  # a callback has frozen them
            return sitting_out(self._rollout.active)
        return Update(self.algorithm.reward_terms.losses(self._rollout), self._rollout.active)

    def _differentiate(self, next_update: Callable[[], Update]) -> Totals:
        self.flat.clear_gradients()
        totals = self._backward(next_update())
        return totals._replace(touched=self.flat.gather_gradients())

    def _backward(self, update: Update) -> Totals:
        if not update.steps:
            return Totals(0, [], [], update.active)
        loss, totals = total_loss(update)
        if not self.config.random:
            loss.backward()
        if self.config.warmup:
            learns = self.scalars[ACTOR_LEARNS]
            for param in self.actor.parameters():
                param.grad = None if param.grad is None else param.grad * learns
        return totals

    def moments(self) -> Moments:
        return self._moments.read()

    def adopt(self, shared_state: SharedState) -> None:
        _, clock, moments, (options, scalars, trainable, *_) = shared_state
        self.rate_factor = rate_factor(self.config, clock.progress, shared_state.steering)
        self._moments.write(moments, partial(self._recordings.run, "moments"))
        self.reset_options = self.config.reset_options(clock.progress, options)
        self.scalars.update(scalars_at(self.config, self.actor.team, clock, shared_state.steering))
        self.lrate = self.scalars.number("lrate") if "lrate" in {*scalars, *self.config.schedule} else None
        if trainable and tuple(trainable) != tuple(param.requires_grad for param in self.params):
            for param, flag in zip(self.params, trainable, strict=True):
                param.requires_grad_(flag)
            self._recordings.forget()
        if self.algorithm.segment_buffer:
            self.algorithm.segment_buffer.conditions = zlib.crc32(fingerprint(options).encode())

    def steer(self, steering: Steering, stat: Stat, progress: float) -> Steering:
        steering = regulate_multipliers(regulate_rate(steering, stat, self.config), stat, self.config, progress)
        if self.actor.team.has_box_actions:  # a density's entropy has no natural zero
            return steering
        return regulate_entropy(steering, stat, self.config, progress)

    def notice_changes(self) -> None:
        self._recordings.notice_changes()

    def worker_state(self) -> dict[str, Any]:
        return {
            "copies": self.env.num_envs,
            "collector": self.collector.state_dict(),
            "algorithm": self.algorithm.worker_state(),
            "buffers": self._own_buffers(),
            "pool": self._pool.state_dict() if self._pool else None,
            "replay": self.algorithm.segment_buffer and self.algorithm.segment_buffer.state_dict(),
        }

    def _own_buffers(self) -> dict[str, Tensor]:
        """The buffers in which a user's class keeps state, such as counts of visits. Each worker has its own."""
        shared = {id(buffer) for normalizer in self._moments.normalizers for buffer in normalizer.buffers()}
        saved = self.algorithm.state_dict()
        return {
            name: buffer
            for name, buffer in self.algorithm.named_buffers()
            if name in saved and id(buffer) not in shared
        }

    def load_worker_state(self, state: dict[str, Any] | None) -> None:
        self._recordings.forget()
        for name, buffer in self._own_buffers().items():
            buffer.copy_(state.get("buffers", {}).get(name, buffer) if state else buffer)
        if self.reset_options:
            self.env.set_options(self.reset_options)
        self._start_episodes()
        self.algorithm.reset(self.env.num_envs)
        if self._pool and state and state.get("pool"):
            self._pool.load_state_dict(state["pool"])
        if state and state.get("replay"):
            self.inherit(state["replay"])
        if state is not None and state["copies"] == self.env.num_envs:
            if state["collector"] is not None and self.collector.load_state_dict(state["collector"]):
                self._unplayed_options = None
            if state["algorithm"]:
                self.algorithm.load_worker_state(state["algorithm"])

    def share_out(self, states: list[dict[str, Any]], count: int) -> list[Any]:
        return share_out([state["replay"] for state in states if state and state.get("replay")], count)

    def inherit(self, inheritance: Any) -> None:
        if self.algorithm.segment_buffer:
            self.algorithm.segment_buffer.load_state_dict(inheritance)
            self._recordings.forget()  # they read the buffer where it was

    def join_worker(self, allocate: Allocate) -> None:
        self._recordings.allowed = is_recordable(self)
        if self.algorithm.segment_buffer:
            self.algorithm.segment_buffer.allocate = allocate

    def after_step(self) -> None:
        if not any(param.grad is not None for param in self._params_of_terms):  # their update is not the algorithm's
            self.algorithm.after_step()

    def upgrade(self, state: dict[str, Any]) -> dict[str, Any]:
        # A resume may have switched a regulator off.
        factors = {"rate_factor": self.config.max_kl, "entropy_factor": self.config.min_entropy}
        state = state | {name: 1.0 for name, bound in factors.items() if not bound}
        return upgrade_training_state(state, self.params, self.collector, len(self.moments()))

    def close(self) -> None:
        self.env.close()
