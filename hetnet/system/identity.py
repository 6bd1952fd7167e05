"""Which worker this process is, and the seeds that follow from that."""

from dataclasses import dataclass

MAX_ENVS = 2**20
_SEED_MODULUS = 2**32 - 2 * MAX_ENVS - 1  # many environments take only 32-bit seeds


@dataclass(frozen=True)
class WorkerInfo:
    rank: int = 0  # over all machines, from 0
    count: int = 1  # workers on all machines
    restarts: int = 0  # times this rank has been started before: after a failure, a retirement or a resume
    gpu_turn: int = 0  # its place in the order in which this computer's GPUs are dealt out

    def share(self, total: int) -> range:
        """This worker's part of `total` things."""
        return range(total * self.rank // self.count, total * (self.rank + 1) // self.count)


_current = WorkerInfo()


def worker_info() -> WorkerInfo:
    """The calling worker's `rank`, `count` and `restarts`. Outside a trainer, rank 0 of 1."""
    return _current


def set_worker_info(info: WorkerInfo) -> None:
    global _current
    _current = info


def derive_seeds(seed: int, *key: int, count: int = 1) -> list[int]:
    """Independent 32-bit seeds for each key."""
    from numpy.random import SeedSequence  # late, so that importing hetnet stays quick

    return [int(word) for word in SeedSequence(seed, spawn_key=key).generate_state(count)]


def first_env_seed(seed: int, info: WorkerInfo, num_envs: int) -> int:
    """The seed of this worker's first environment. The others count up from it, so no two in a run share one."""
    return (derive_seeds(seed)[0] + info.restarts * MAX_ENVS) % _SEED_MODULUS + info.share(num_envs).start
