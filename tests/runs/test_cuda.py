import pytest
import torch

import hetnet
from hetnet_envs.support.records import map_tensors, tensors_of
from hetnet_envs.tasks import TASK_OPTIONS
from processes import TINY
from toy_envs import Relay
from toy_networks import VARIANTS, scramble

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("task", TASK_OPTIONS)
def test_a_batch_stays_on_the_gpu_and_scores_as_on_the_cpu(variant, task):
    config = hetnet.Config(**TINY, **VARIANTS[variant], env_name=task, max_steps=3, comm_range=2, lossy_comm=True)
    on_gpu, on_cpu = hetnet.Trainer(config.replace(device="cuda")), hetnet.Trainer(config)
    on_cpu.algorithm.load_state_dict(scramble(on_gpu.algorithm).state_dict())
    batch, _ = on_gpu.run_batch(0)
    assert all(tensor.is_cuda for tensor in tensors_of(batch))
    moved = map_tensors(torch.Tensor.cpu, batch)
    torch.testing.assert_close(on_cpu.algorithm.score(moved), moved.scores, atol=1e-3, rtol=1e-3)
    on_gpu.compute_grad(batch), on_cpu.compute_grad(moved)
    gradients = [[param.grad for param in own.params] for own in (on_gpu, on_cpu)]
    torch.testing.assert_close(*gradients, atol=1e-2, rtol=1e-2, check_device=False)


@pytest.mark.parametrize("task", TASK_OPTIONS)
def test_acting_and_stepping_never_wait_for_the_gpu(task):
    collector = hetnet.Trainer(hetnet.Config(**TINY, env_name=task, device="cuda")).collector
    collector.collect_rollout(2)
    torch.cuda.set_sync_debug_mode("error")
    try:
        transition = collector.env.step(collector.actor.act(collector.observation, collector.memory).actions)
        rows = collector.episodes.add(transition)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert rows.is_cuda


@pytest.mark.parametrize("strategy", ["sync", "downpour"])
def test_workers_train_resume_and_report_gpu_peaks(strategy):
    run = hetnet.fit(
        hetnet.Config(**TINY | {"nprocesses": 2, "eval_every": 1}, device="cuda", strategy=strategy, num_epochs=1)
    )
    assert min(hetnet.fit(hetnet.Config(resume=run.dir, num_epochs=2)).metrics[-1]["gpu_peak_mb"]) > 0
    assert len(hetnet.fit(hetnet.Config(resume=run.dir, num_epochs=3, device="cpu")).metrics) == 3


def test_a_brief_gpu_allocation_shows_in_that_workers_peak_alone():
    config = hetnet.Config(**TINY | {"nprocesses": 2}, device="cuda")

    class Greedy(hetnet.Trainer):
        def run_batch(self, epoch):
            if (epoch, hetnet.worker_info().rank) == (3, 1):
                torch.ones(50 * 2**20, device="cuda")
            return super().run_batch(epoch)

    with hetnet.MultiProcessTrainer(config, lambda: Greedy(config)) as trainer:
        *_, before, during, after = (torch.tensor(trainer.train_batch(epoch)[2]) / 2**20 for epoch in range(5))
    assert (during - before).tolist() == pytest.approx([0, 200], abs=5) and (after - before).abs().max() < 5


def test_an_outside_environment_trains_on_the_gpu():
    policy = hetnet.fit(hetnet.Config(**TINY, device="cuda", total_steps=64), env=Relay).policy
    assert policy.act(Relay().reset(0)[0])["runner_0"] in (-1, 0, 1)


def test_vmas_stays_on_the_gpu():
    pytest.importorskip("vmas")
    trainer = hetnet.Trainer(hetnet.Config(**TINY, device="cuda", env_name="vmas/simple_spread", max_steps=3))
    assert trainer.env.env.device.type == "cuda" and all(
        tensor.is_cuda for tensor in tensors_of(trainer.run_batch(0)[0])
    )
