"""What the asynchronous strategies share: workers step their own optimizers, and batches go to whoever is free."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import sub
from typing import NamedTuple

from torch import Tensor

from hetnet.distributed.job import Job, ShouldStop, TrainResult
from hetnet.distributed.pool import TICK
from hetnet.distributed.protocol import MOMENTS, SharedState, Stat, add_stats
from hetnet.distributed.worker import Command, Failure, Worker
from hetnet.settings.schedules import Clock

EXCHANGE_PERIOD = 0.02  # seconds between two exchanges of several machines
LocalUpdate = Callable[[Worker], tuple["Stepped", Tensor]]  # `local_update`, with its other arguments given


class Stepped(NamedTuple):
    stat: Stat
    grad_norm: float | None  # None if there was nothing to learn from; not finite if the update was skipped


def local_update(worker: Worker, index: int, shared_state: SharedState | None, clock: Clock) -> tuple[Stepped, Tensor]:
    """One update of a worker's own replica. A batch's first update collects the batch.

    Returns the outcome and the parameters' change, in float64 so that adding changes up loses nothing.
    """
    stat = {} if shared_state is None else worker.collect(shared_state)
    before = worker.flat.read().double()
    gradient, norm = worker.differentiate(index, None), None
    if gradient.steps:
        norm = worker.step(gradient.steps, clock) if gradient.finite else math.nan
        stat = add_stats([stat, gradient.stat]) if math.isfinite(norm) else stat
    return Stepped(stat, norm), (worker.flat.read().double() - before).cpu()


@dataclass
class Turn:
    """Where one worker stands in its batch."""

    index: int = 0  # its next update; 0 between batches
    finite: bool = True
    unseen: int = 0  # its staleness: the others' updates since it last got parameters


class Exchange(ABC):
    """How parameters and changes travel between the replicas. It starts from the master's parameters."""

    @abstractmethod
    def command(self, slot: int, update: LocalUpdate) -> tuple[Command, bool]:
        """The worker's next command, and whether it brings fresh parameters."""

    @abstractmethod
    def result(self) -> Tensor:
        """The parameters with every change that has been delivered."""

    def join(self, slot: int) -> None:  # noqa: B027
        """Called when a new worker takes the slot."""

    def updated(self, slot: int) -> None:  # noqa: B027
        """Called when a worker has answered its command."""

    def flush(self, slots: list[int]) -> None:  # noqa: B027
        """Fetch the changes that these idle workers still hold."""

    def trade(self) -> None:  # noqa: B027
        """Trade changes with the other machines."""


class Dispatcher:
    """Hands out one epoch's batches, and leaves all the workers' changes in the master's parameters."""

    def __init__(self, job: Job, exchange: Exchange) -> None:
        self.job, self.exchange = job, exchange
        self._turns = [Turn() for _ in range(self.job.config.nprocesses)]
        self._stat: Stat = {"num_steps": 0}
        self._counts: Stat = {}

    def train(self, epoch: int, batches: int, should_stop: ShouldStop) -> TrainResult:
        first_moments = self.job.moments
        try:
            started, stopped = self._dispatch(epoch, batches * self.job.master.info.count, should_stop)
            self.exchange.flush(self.job.pool.present())
            self.exchange.trade()
        finally:
            self.job.master.flat.write(self.exchange.result())
        stat = add_stats(self.job.machines.gather(self._stat))
        self.job.moments = first_moments
        self.job.absorb(stat)
        counts = add_stats([*self.job.machines.gather(self._counts), {"batches": started / self.job.master.info.count}])
        return TrainResult(stat, counts, stopped)

    def _dispatch(self, epoch: int, quota: int, should_stop: ShouldStop) -> tuple[int, bool]:
        """Keep every worker busy until `quota` batches have been started, over all machines, and finished."""
        job, pool, alone = self.job, self.job.pool, self.job.machines.count == 1
        self._started, stopped = 0, False
        shared = [self._started, job.steps, job.updates]  # as of the last exchange
        exchanged = time.monotonic()
        while True:
            busy = pool.busy()
            for slot, turn in enumerate(self._turns):
                if slot not in busy and (turn.index or (self._started < quota and not stopped)):
                    self._assign(slot, epoch)
            seconds = TICK if alone else max(0.0, exchanged + EXCHANGE_PERIOD - time.monotonic())
            if pool.busy() or not alone:
                for slot, answer in pool.wait(pool.busy(), seconds).items():
                    self._take(slot, answer)
            if alone or time.monotonic() - exchanged >= EXCHANGE_PERIOD:
                working = bool(pool.busy()) or any(turn.index for turn in self._turns)
                gains = map(sub, (self._started, job.steps, job.updates), shared)
                anyone_working, stops, *all_gains = job.machines.sum_numbers(working, should_stop(), *gains)
                shared = [before + int(gain) for before, gain in zip(shared, all_gains, strict=True)]
                self._started, job.steps, job.updates = shared
                stopped = stopped or bool(stops)
                self.exchange.trade()
                exchanged = time.monotonic()
                if not anyone_working and (stopped or self._started >= quota):
                    return self._started, stopped

    def _assign(self, slot: int, epoch: int) -> None:
        pool, turn = self.job.pool, self._turns[slot]
        if turn.index == 0:
            if pool.spent(slot):
                self.exchange.flush([slot])
            if pool.renew([slot]):
                self.exchange.join(slot)
            if slot not in pool.present():
                return
            self._started += 1
            pool.workers[slot].batches += 1
        shared_state = None if turn.index else self.job.shared_state(epoch)
        update = partial(local_update, index=turn.index, shared_state=shared_state, clock=self.job.clock())
        command, refreshes = self.exchange.command(slot, update)
        if refreshes:
            turn.unseen = 0
        pool.send(slot, command)

    def _take(self, slot: int, answer: Stepped | Failure) -> None:
        turn, rank = self._turns[slot], self.job.pool.workers[slot].info.rank
        if isinstance(answer, Failure):
            if turn.index == 0:  # nothing came of its batch, so another worker gets it
                self._started -= 1
            self._turns[slot] = Turn()
            return
        self.exchange.updated(slot)
        self._stat = add_stats([self._stat, answer.stat])
        self.job.absorb({MOMENTS: answer.stat.get(MOMENTS)})
        self.job.steps += int(answer.stat.get("num_steps", 0))
        entry: Stat = {}
        if answer.grad_norm is not None and math.isfinite(answer.grad_norm):
            self.job.updates += 1
            by_worker = {rank: {"updates": 1, "unseen": turn.unseen}}
            entry = {"updates": 1, "grad_norm": answer.grad_norm, "workers": by_worker}
            for other in self._turns:
                if other is not turn:
                    other.unseen += 1
        elif answer.grad_norm is not None:
            entry, turn.finite = {"skipped_updates": 1}, False
        self._counts = add_stats([self._counts, entry])
        turn.index = (turn.index + 1) % self.job.master.learner.updates_per_batch
        if turn.index == 0:
            self.job.judge_batch(turn.finite)
            turn.finite = True
