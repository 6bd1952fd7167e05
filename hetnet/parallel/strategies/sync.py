"""Lockstep: every worker's gradient is summed, divided by the steps behind it, and applied in one optimizer step."""

import math
from dataclasses import dataclass

import torch

from hetnet.parallel.protocol import SUMS, SharedState, Stat, add_stats
from hetnet.parallel.shared_memory import Layout
from hetnet.parallel.strategies.strategy import ShouldStop, Strategy, TrainResult
from hetnet.parallel.worker import Command, Gradient, Worker


def _catch_up(worker: Worker, version: int) -> None:
    # Copying unchanged parameters would spoil a graph that was built while collecting.
    if worker.version != version:
        worker.flat.write(worker.buffers["parameters"])
        worker.version = version


@dataclass(frozen=True)
class Collect(Command):
    version: int
    shared_state: SharedState

    def run(self, worker: Worker) -> Stat:
        _catch_up(worker, self.version)
        return worker.collect(self.shared_state)


@dataclass(frozen=True)
class Differentiate(Command):
    version: int
    index: int
    pooled: Stat
    own_slot: int | None  # the master's gradient stays where it is

    def run(self, worker: Worker) -> Gradient:
        _catch_up(worker, self.version)
        gradient = worker.differentiate(self.index, self.pooled)
        if worker.slot != self.own_slot:
            worker.buffers["gradients"][worker.slot].copy_(worker.flat.gradient_row())
        return gradient


class MultiProcessTrainer(Strategy):
    """Trains what `trainer_maker` returns in `config.nprocesses` workers, in lockstep. The master is worker 0."""

    _version = 0

    def _layout(self) -> Layout:
        rows = self.config.nprocesses if self._has_subprocesses else 0
        return {"gradients": ((rows, self._master.flat.row_size), self._master.flat.dtype)}

    def _train(self, epoch: int, batches: int, should_stop: ShouldStop) -> TrainResult:
        self._publish()  # the caller may have changed the master's parameters
        stat: Stat = {"num_steps": 0}
        all_counts, stopped = [], False
        for _ in range(batches):
            new, counts = self._batch(epoch)
            stat = add_stats([stat, new])
            all_counts.append(counts)
            if stopped := any(self._machines.sum_numbers(should_stop())):
                break
        return TrainResult(stat, add_stats(all_counts), stopped)

    def _batch(self, epoch: int) -> tuple[Stat, Stat]:
        pool = self._pool
        pool.renew(range(self.config.nprocesses), self._save)
        collected = pool.ask_all(Collect(self._version, self._shared_state(epoch)))
        pooled = add_stats(self._machines.gather(add_stats(collected.values())))
        pooled.pop(SUMS, None)
        stats, all_counts = [], [{"batches": 1}]
        for index in range(self._master.learner.rounds):
            gradients = pool.ask_all(Differentiate(self._version, index, pooled, 0 if pool.own else None))
            if index == 0:  # a batch counts once some of it has been learned from
                stats += [collected[slot] for slot in gradients]
            all_counts.append(self._update(gradients))
            if "skipped_updates" not in all_counts[-1]:
                stats += [gradient.stat for gradient in gradients.values()]
        for worker in pool.workers:
            worker.batches += 1
        stat, counts = add_stats(self._machines.gather(add_stats(stats))), add_stats(all_counts)
        self._absorb_sums(stat)
        self.steps += int(stat.get("num_steps", 0))
        self._judge_batch("skipped_updates" not in counts)
        return stat, counts

    def _update(self, gradients: dict[int, Gradient]) -> Stat:
        """Only rows whose workers have answered are read, so a half-written one never is."""
        flat, own = self._master.flat, self._pool.own is not None
        total = flat.gradient_row() if own else torch.zeros(flat.row_size, dtype=flat.dtype, device=flat.device)
        for slot, gradient in gradients.items():
            if gradient.steps and not (own and slot == 0):
                total += self._buffers["gradients"][slot].to(flat.device)
        self._machines.sum_(total)
        steps, bad_losses = self._machines.sum_numbers(
            sum(gradient.steps for gradient in gradients.values()),
            sum(not gradient.finite for gradient in gradients.values()),
        )
        if not steps:
            return {}
        if bad_losses or not math.isfinite(norm := self._master.step(total, steps, self._clock())):
            return {"skipped_updates": 1}
        self.updates += 1
        self._publish()
        return {"updates": 1, "grad_norm": norm}

    def _publish(self) -> None:
        self._master.version = self._version = self._version + 1
        if self._has_subprocesses:
            self._buffers["parameters"].copy_(self._master.flat.read())
