"""Whole-training steps a second on the default task on one GPU, as the batch grows."""

import torch

from measuring import per_second, training

if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for algo in ("ppo", "a2c"):
        for num_envs in (512, 8192, 32768, 131072):
            with training(device="cuda", algo=algo, num_envs=num_envs) as trainer:
                *_, [peak] = [trainer.train_batch(0) for _ in range(3)][-1]
                speed = per_second(lambda: trainer.train_batch(0)[0]["num_steps"], 2)
            print(f"{algo}, {num_envs:,} environments: {speed:,.0f} steps/s, GPU peak {peak / 2**20:,.0f} MB")
