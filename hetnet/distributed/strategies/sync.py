"""Lockstep: every worker's gradient is summed, divided by the steps behind it, and applied in one optimizer step."""

import math
from collections.abc import Iterator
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
    pool, shared_state = job.pool, job.shared_state(epoch)
    if not pool.local:  # it collects nothing, but its optimizer's step reads scalars
        job.master.learner.adopt(shared_state)
    collected = pool.ask_all(partial(_collect, version=job.version, shared_state=shared_state))
    pooled = add_stats(job.machines.gather(add_stats(collected.values())))
    pooled.pop(MOMENTS, None)
    stats, all_counts = [], [{"batches": 1}]
    for index, (gradients, counts) in enumerate(_updates_alone(job, pooled) or _updates(job, pooled)):
        if index == 0:  # a batch counts once some of it has been learned from
            stats += [collected[slot] for slot in gradients]
        all_counts.append(counts)
        if "skipped_updates" not in counts:
            stats += [gradient.stat for gradient in gradients.values()]
    for worker in pool.workers:
        worker.batches += 1
    stat, counts = add_stats(job.machines.gather(add_stats(stats))), add_stats(all_counts)
    job.absorb(stat)
    job.steps += int(stat.get("num_steps", 0))
    job.judge_batch("skipped_updates" not in counts)
    return stat, counts


def _updates(job: Job, pooled: Stat) -> Iterator[tuple[dict[int, Gradient], Stat]]:
    """Make the batch's updates. Yields each one's gradients, by worker, and its counts."""
    own_slot = 0 if job.pool.local else None
    for index in range(job.master.learner.updates_per_batch):
        sent = None if index else pooled  # only the first update reads it
        differentiate = partial(_differentiate, version=job.version, index=index, pooled=sent, master_slot=own_slot)
        gradients = job.pool.ask_all(differentiate)
        yield gradients, _update(job, gradients)


def _updates_alone(job: Job, pooled: Stat) -> list[tuple[dict[int, Gradient], Stat]]:
    """The same in one go, if the master is the only worker and its learner can. Otherwise it does nothing."""
    if job.has_subprocesses or job.machines.count > 1:
        return []
    [updates] = job.pool.ask_all(partial(Worker.update_alone, pooled=pooled, clock=job.clock())).values()
    return [({0: gradient}, _count(job, norm)) for gradient, norm in updates or ()]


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
    return _count(job, norm)


def _count(job: Job, norm: float) -> Stat:
    """Note a step that was made with a gradient of that norm, or skipped."""
    if not math.isfinite(norm):
        return {"skipped_updates": 1}
    job.updates += 1
    _publish(job)
    return {"updates": 1, "grad_norm": norm}


def _publish(job: Job) -> None:
    job.master.version = job.version = job.version + 1
    if job.has_subprocesses:
        job.master.flat.read_into(job.buffers["parameters"])


def _catch_up(worker: Worker, version: int) -> None:
    # Copying unchanged parameters would spoil a graph that was built while collecting.
    if worker.version != version:
        worker.flat.write(worker.buffers["parameters"])
        worker.version = version


def _collect(worker: Worker, version: int, shared_state: SharedState) -> Stat:
    _catch_up(worker, version)
    return worker.collect(shared_state)


def _differentiate(worker: Worker, version: int, index: int, pooled: Stat | None, master_slot: int | None) -> Gradient:
    _catch_up(worker, version)
    gradient = worker.differentiate(index, pooled)
    if worker.slot != master_slot:  # the master's gradient stays where it is
        worker.buffers["gradients"][worker.slot].copy_(worker.flat.row)
    return gradient
