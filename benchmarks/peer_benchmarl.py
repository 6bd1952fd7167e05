"""MAPPO on VMAS simple_spread, here and in BenchMARL, at equal sizes and on one thread each.

It compares speed alone: neither side is tuned to learn at these sizes. BenchMARL gets an environment of its own:

    python -m venv /tmp/peer && /tmp/peer/bin/pip install -c constraints.txt torch "torchrl<0.12" vmas tqdm hydra-core
    /tmp/peer/bin/pip install --no-deps benchmarl
    python benchmarks/peer_benchmarl.py /tmp/peer/bin/python
"""

import subprocess
import sys
import tempfile
import time

COPIES, EPISODE, MINIBATCH, EPOCHS, SECONDS = 400, 25, 2500, 4, 60
LRATE, GAMMA, LAMBDA = 1e-3, 0.9, 0.9
BATCHES = 10  # between two readings of the clock, as in an epoch here


def benchmarl_times() -> list[float]:
    """The seconds at each reading."""
    import torch
    from benchmarl.algorithms import MappoConfig
    from benchmarl.environments import VmasTask
    from benchmarl.experiment import Experiment, ExperimentConfig
    from benchmarl.experiment.callback import Callback
    from benchmarl.models.mlp import MlpConfig

    times: list[float] = []

    class Watch(Callback):
        def __reduce__(self) -> tuple[type, tuple[()]]:  # BenchMARL pickles its callbacks
            return Callback, ()

        def on_batch_collected(self, batch: object) -> None:
            times.append(time.monotonic() - began)
            if times[-1] > SECONDS:
                raise TimeoutError

    torch.set_num_threads(1)
    config, task = ExperimentConfig.get_from_yaml(), VmasTask.SIMPLE_SPREAD.get_from_yaml()
    task.config["max_steps"] = EPISODE
    config.on_policy_collected_frames_per_batch, config.on_policy_n_envs_per_worker = COPIES * EPISODE, COPIES
    config.on_policy_n_minibatch_iters, config.on_policy_minibatch_size = EPOCHS, MINIBATCH
    config.lr, config.gamma, config.max_n_frames = LRATE, GAMMA, 10**9
    config.loggers, config.create_json, config.evaluation, config.render = [], False, False, False
    algorithm, model = MappoConfig.get_from_yaml(), MlpConfig.get_from_yaml()
    algorithm.lmbda, model.num_cells = LAMBDA, [64, 64]
    with tempfile.TemporaryDirectory() as config.save_folder:
        experiment = Experiment(task, algorithm, model, 0, config, critic_model_config=model, callbacks=[Watch()])
        began = time.monotonic()
        try:
            experiment.run()
        except TimeoutError:
            return times[BATCHES - 1 :: BATCHES]
    raise RuntimeError("BenchMARL stopped early")


def own_times() -> list[float]:
    import hetnet

    sizes = {"num_envs": COPIES, "rollout_steps": EPISODE, "minibatches": COPIES * EPISODE // MINIBATCH}
    model = {"model": "independent", "memory": "none", "encoder_layers": 2, "activation": "tanh", "last_action": False}
    learning = {"ppo_epochs": EPOCHS, "lrate": LRATE, "lr_schedule": "constant", "gamma": GAMMA, "gae_lambda": LAMBDA}
    run = {"total_steps": 10**9, "max_minutes": SECONDS / 60, "epoch_size": BATCHES, "eval_every": 0, "nprocesses": 1}
    with tempfile.TemporaryDirectory() as folder:
        settings = sizes | model | learning | run | {"entr": 0, "run_dir": folder}
        lines = hetnet.fit(hetnet.Config(env_name="vmas/simple_spread", max_steps=EPISODE, **settings)).metrics
    return [line["elapsed_s"] for line in lines]


if __name__ == "__main__":
    if sys.argv[1] in ("benchmarl", "hetnet"):
        first, *later = benchmarl_times() if sys.argv[1] == "benchmarl" else own_times()
        print(len(later) * BATCHES * COPIES * EPISODE / (later[-1] - first))
        sys.exit()
    # Side by side, one core each, so that a slow spell hits both.
    commands = [[sys.argv[1], __file__, "benchmarl"], [sys.executable, __file__, "hetnet"]]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    theirs, ours = (float(run.communicate()[0].splitlines()[-1]) for run in runs)
    print(f"BenchMARL {theirs:,.0f} steps/s, hetnet {ours:,.0f}, {ours / theirs:.2f} times")
