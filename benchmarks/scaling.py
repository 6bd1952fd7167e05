"""Time and memory as the work grows. Each case runs in a fresh worker, so that its memory peak is its own."""

import time

from measuring import A2C, training

CASES = {
    "default: 512 environments, 5 x 5, 3 agents": {},
    "5,120 environments": {"num_envs": 5120},
    "20 x 20": {"dim": 20},
    "20 x 20, 10 agents, 160 environments": {"dim": 20, "nfriendly_P": 7, "nfriendly_A": 3, "num_envs": 160},
    "20 x 20, 30 agents, 53 environments": {"dim": 20, "nfriendly_P": 20, "nfriendly_A": 10, "num_envs": 53},
    "20 x 20, 100 agents, 16 environments": {"dim": 20, "nfriendly_P": 67, "nfriendly_A": 33, "num_envs": 16},
}


def measure(settings: dict[str, int]) -> tuple[float, int, int]:
    """Seconds for a batch, its agent-steps, and the worker's memory peak."""
    with training(**A2C, **settings, worker_max_batches=10**6) as trainer:
        times, peak = [], 0
        for _ in range(6):
            began = time.perf_counter()
            stat, [reached], _ = trainer.train_batch(0)
            times.append(time.perf_counter() - began)
            peak = max(peak, reached)
    return sorted(times[1:])[2], stat["agent_steps"], peak


if __name__ == "__main__":
    *_, idle = measure({"num_envs": 1})
    for name, settings in CASES.items():
        seconds, agent_steps, peak = measure(settings)
        print(
            f"{name}: {seconds * 1e3:,.0f} ms and {(peak - idle) / 2**20:,.0f} MB a batch; "
            f"{seconds / agent_steps * 1e6:.1f} us and {(peak - idle) / agent_steps / 1024:.1f} KB an agent-step"
        )
