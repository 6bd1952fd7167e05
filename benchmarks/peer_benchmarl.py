"""MAPPO, QMIX or MASAC on VMAS simple_spread, here and in BenchMARL, at equal sizes and on one thread each.

It compares speed alone: neither side is tuned to learn at these sizes. BenchMARL gets an environment of its own:

    python -m venv /tmp/peer && /tmp/peer/bin/pip install -c constraints.txt torch "torchrl<0.12" vmas tqdm hydra-core
    /tmp/peer/bin/pip install --no-deps benchmarl
    python benchmarks/peer_benchmarl.py /tmp/peer/bin/python ALGO WIDTH
"""

import subprocess
import sys
import tempfile
import time

EPISODE, SECONDS, LRATE, GAMMA = 25, 30, 1e-3, 0.9
NUM_ENVS, MINIBATCH, EPOCHS, LAMBDA = 400, 2500, 4, 0.9  # of MAPPO
REPLAY_ENVS, SAMPLE, STEPS_FOR_AN_UPDATE, CAPACITY = 24, 128, 6, 100_000  # the middle two are BenchMARL's defaults


def benchmarl_readings(algo: str, width: int) -> list[tuple[float, int]]:
    """The seconds and the steps after each batch."""
    import torch
    from benchmarl.algorithms import MappoConfig, MasacConfig, QmixConfig
    from benchmarl.environments import VmasTask
    from benchmarl.experiment import Experiment, ExperimentConfig
    from benchmarl.experiment.callback import Callback
    from benchmarl.models.mlp import MlpConfig

    readings: list[tuple[float, int]] = []

    class Watch(Callback):
        def __reduce__(self) -> tuple[type, tuple[()]]:  # BenchMARL pickles its callbacks
            return Callback, ()

        def on_batch_collected(self, batch: object) -> None:
            readings.append((time.monotonic() - began, self.experiment.total_frames))
            if readings[-1][0] > SECONDS:
                raise TimeoutError

    torch.set_num_threads(1)
    config, task = ExperimentConfig.get_from_yaml(), VmasTask.SIMPLE_SPREAD.get_from_yaml()
    task.config["max_steps"] = EPISODE
    config.on_policy_collected_frames_per_batch, config.on_policy_n_envs_per_worker = NUM_ENVS * EPISODE, NUM_ENVS
    config.on_policy_n_minibatch_iters, config.on_policy_minibatch_size = EPOCHS, MINIBATCH
    config.off_policy_collected_frames_per_batch = frames = REPLAY_ENVS * EPISODE
    config.off_policy_n_envs_per_worker, config.off_policy_n_optimizer_steps = (
        REPLAY_ENVS,
        frames // STEPS_FOR_AN_UPDATE,
    )
    config.off_policy_train_batch_size, config.off_policy_memory_size = SAMPLE, CAPACITY
    config.lr, config.gamma, config.max_n_frames = LRATE, GAMMA, 10**9
    config.loggers, config.create_json, config.evaluation, config.render = [], False, False, False
    algorithm = {"mappo": MappoConfig, "qmix": QmixConfig, "masac": MasacConfig}[algo].get_from_yaml()
    if algo == "mappo":
        algorithm.lmbda = LAMBDA
    model = MlpConfig.get_from_yaml()
    model.num_cells = [width, width]
    with tempfile.TemporaryDirectory() as config.save_folder:
        experiment = Experiment(task, algorithm, model, 0, config, critic_model_config=model, callbacks=[Watch()])
        began = time.monotonic()
        try:
            experiment.run()
        except TimeoutError:
            return readings
    raise RuntimeError("BenchMARL stopped early")


def own_readings(algo: str, width: int) -> list[tuple[float, int]]:
    import hetnet

    settings = {"model": "independent", "memory": "none", "encoder_layers": 2, "activation": "tanh", "hid_size": width}
    settings |= {"algo": algo, "last_action": False, "lrate": LRATE, "lr_schedule": "constant", "gamma": GAMMA}
    settings |= {"total_steps": 10**9, "max_minutes": SECONDS / 60, "eval_every": 0, "save_every": 0, "nprocesses": 1}
    if algo == "mappo":
        settings |= {"num_envs": NUM_ENVS, "rollout_steps": EPISODE, "minibatches": NUM_ENVS * EPISODE // MINIBATCH}
        settings |= {"ppo_epochs": EPOCHS, "gae_lambda": LAMBDA, "entr": 0, "epoch_size": 5}
        settings |= {"optimizer": "adam", "novelty": 0, "stagger": False, "finite_horizon": False}
    else:  # single steps, drawn one by one, as there
        settings |= {"num_envs": REPLAY_ENVS, "rollout_steps": 1, "epoch_size": 4 * EPISODE, "replay_steps": CAPACITY}
        settings |= {"replay_batch": SAMPLE, "replay_updates": REPLAY_ENVS // STEPS_FOR_AN_UPDATE}
        settings |= {"algo_args": {"hypernet_size": 0} if algo == "qmix" else {}}
    options = {"max_steps": EPISODE, "continuous_actions": algo != "qmix"}
    with tempfile.TemporaryDirectory() as folder:
        lines = hetnet.fit(env="vmas/simple_spread", env_args=options, run_dir=folder, **settings).metrics
    return [(line["elapsed_s"], line["env_steps"]) for line in lines]


if __name__ == "__main__":
    who, algo, width = sys.argv[1:]
    if who in ("benchmarl", "hetnet"):
        _, first, *_, last = (benchmarl_readings if who == "benchmarl" else own_readings)(algo, int(width))
        print((last[1] - first[1]) / (last[0] - first[0]))
        sys.exit()
    # Side by side, one core each, so that a slow spell hits both.
    commands = [[who, __file__, "benchmarl", algo, width], [sys.executable, __file__, "hetnet", algo, width]]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    theirs, ours = (float(run.communicate()[0].splitlines()[-1]) for run in runs)
    print(f"BenchMARL {theirs:,.0f} steps/s, hetnet {ours:,.0f}, {ours / theirs:.2f} times")
