"""Synchronous training: one optimizer step on all the workers' gradients."""

from hetnet.distributed.job import Job, ShouldStop, TrainResult
from hetnet.distributed.lockstep import train_in_lockstep
from hetnet.distributed.shared_memory import Layout
from hetnet.distributed.strategies.strategy import Strategy


class MultiProcessTrainer(Strategy):
    """Trains what `trainer_maker` returns in `config.nprocesses` workers, in lockstep. The master is worker 0."""

    def _layout(self, job: Job) -> Layout:
        rows, flat = job.config.nprocesses if job.has_subprocesses else 0, job.master.flat
        return {"gradients": ((rows, len(flat.row)), flat.dtype)}

    def _train(self, epoch: int, batches: int, should_stop: ShouldStop) -> TrainResult:
        return train_in_lockstep(self.job, epoch, batches, should_stop)
