"""Lockstep: every worker's gradient is summed, divided by the steps behind it, and applied in one optimizer step."""

import math
from functools import partial

from hetnet.distributed.job import Job, ShouldStop, TrainResult
from hetnet.distributed.protocol import MOMENTS, Gradient, SharedState, Stat, add_stats
from hetnet.distributed.shared_memory import Layout
from hetnet.distributed.strategies.strategy import Strategy
from hetnet.distributed.worker import Worker
from hetnet.system.user_code import ready_for_user_code, user_code


class MultiProcessTrainer(Strategy):
    """Trains what `trainer_maker` returns in `config.nprocesses` workers, in lockstep. The master is worker 0."""

    def _layout(self, job: Job) -> Layout:
        rows, flat = job.config.nprocesses if job.has_subprocesses else 0, job.master.flat
        return {"gradients": ((rows, len(flat.row)), flat.dtype)}

    def _train(self, epoch: int, batches: int, should_stop: ShouldStop) -> TrainResult:
        job = self.job
        _publish(job)  # the caller may have changed the master's parameters
        stat: Stat = {"num_steps": 0}
        all_counts, stopped = [], False
        for _ in range(batches):
            job.pool.renew(range(job.config.nprocesses))
            with job.streams, ready_for_user_code(job.config.worker_timeout):
                new, counts = _batch(job, epoch)
            stat = add_stats([stat, new])
            all_counts.append(counts)
            if stopped := any(job.machines.sum_numbers(should_stop())):
                break
        return TrainResult(stat, add_stats(all_counts), stopped)


def _batch(job: Job, epoch: int) -> tuple[Stat, Stat]:
    pool, own_slot = job.pool, 0 if job.pool.local else None
    shared_state = job.shared_state(epoch)
    if not pool.local:  # it collects nothing, but its optimizer's step reads scalars
        job.master.learner.adopt(shared_state)
    collected = pool.ask_all(partial(_collect, version=job.version, shared_state=shared_state))
    pooled = add_stats(job.machines.gather(add_stats(collected.values())))
    pooled.pop(MOMENTS, None)
    stats, all_counts = [], [{"batches": 1}]
    for index in range(job.master.learner.updates_per_batch):
        differentiate = partial(_differentiate, version=job.version, index=index, pooled=pooled, master_slot=own_slot)
        gradients = pool.ask_all(differentiate)
        if index == 0:  # a batch counts once some of it has been learned from
            stats += [collected[slot] for slot in gradients]
        all_counts.append(_update(job, gradients))
        if "skipped_updates" not in all_counts[-1]:
            stats += [gradient.stat for gradient in gradients.values()]
    for worker in pool.workers:
        worker.batches += 1
    stat, counts = add_stats(job.machines.gather(add_stats(stats))), add_stats(all_counts)
    job.add_moments(stat)
    job.steps += int(stat.get("num_steps", 0))
    job.judge_batch("skipped_updates" not in counts)
    return stat, counts


def _update(job: Job, gradients: dict[int, Gradient]) -> Stat:
    """Sum the gradients and step. Only the rows of workers that answered are read, so none is half written."""
    flat, takes_share = job.master.flat, job.pool.local is not None
    total = flat.row if takes_share else flat.row.zero_()
    for slot, gradient in gradients.items():
        if gradient.steps and not (takes_share and slot == 0):
            total += job.buffers["gradients"][slot].to(flat.device)
    job.machines.sum_(total)
    steps, bad_losses = job.machines.sum_numbers(
        sum(gradient.steps for gradient in gradients.values()),
        sum(not gradient.finite for gradient in gradients.values()),
    )
    if not steps:
        return {}
    with user_code("the optimizer's step", job.config.worker_timeout, yields_to_stop=False):
        norm = math.nan if bad_losses else job.master.step(steps, job.clock())
    if not math.isfinite(norm):
        return {"skipped_updates": 1}
    job.updates += 1
    _publish(job)
    return {"updates": 1, "grad_norm": norm}


def _publish(job: Job) -> None:
    job.master.version = job.version = job.version + 1
    if job.has_subprocesses:
        job.buffers["parameters"].copy_(job.master.flat.read())


def _catch_up(worker: Worker, version: int) -> None:
    # Copying unchanged parameters would spoil a graph that was built while collecting.
    if worker.version != version:
        worker.flat.write(worker.buffers["parameters"])
        worker.version = version


def _collect(worker: Worker, version: int, shared_state: SharedState) -> Stat:
    _catch_up(worker, version)
    return worker.collect(shared_state)


def _differentiate(worker: Worker, version: int, index: int, pooled: Stat, master_slot: int | None) -> Gradient:
    _catch_up(worker, version)
    gradient = worker.differentiate(index, pooled)
    if worker.slot != master_slot:  # the master's gradient stays where it is
        worker.buffers["gradients"][worker.slot].copy_(worker.flat.row)
    return gradient
