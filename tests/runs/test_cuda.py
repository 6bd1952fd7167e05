"""The code for CUDA, on a real GPU if there is one, and otherwise on a pretend one."""

import math
from contextlib import contextmanager, nullcontext

import pytest
import torch

import hetnet
import hetnet_envs
from hetnet.communication import neighbors
from hetnet.rollouts.replay_buffer import ReplayBuffer
from hetnet.settings.plugins import KINDS
from hetnet_envs.support.records import map_tensors, tensors_of
from hetnet_envs.tasks import TASK_OPTIONS
from pretend_gpu import pretend_gpu
from processes import TINY
from toy_envs import BoxRelay, Relay, Riddle
from toy_networks import VARIANTS, scramble

HAS_GPU = torch.cuda.is_available()
BRIEF = TINY | {"device": "cuda", "max_steps": 3, "ppo_epochs": 1, "minibatches": 1}
REPLAY = {"replay_steps": 100, "replay_batch": 12, "replay_updates": 1}
FOR_BOX_ACTIONS = ["masac", "isac", "maddpg", "iddpg"]  # which no built-in task has
NEAREST = {"comm_neighbors": 2, "comm_offsets": True, "comm_range": 3}
RADIO = {"comm_delay": "0:1", "comm_drop": 0.3, "comm_burst": 2}
SETUPS = {
    **VARIANTS,
    **{algo: {"algo": algo} for algo in KINDS["algo"].built_in if algo not in FOR_BOX_ACTIONS},
    **{f"{algo}_replay": {"algo": algo, **REPLAY} for algo in ("iql", "vdn", "qmix")},
    **{f"{critic}_critic": {"critic": critic} for critic in KINDS["critic"].built_in if critic != "local"},
    "nearest": NEAREST | {"critic": "local", "split_rewards": True},
    "nearest_radio": NEAREST | RADIO | {"model": "ic3net", "lossy_comm": True, "use_binary": True},
    "nearest_replay": NEAREST | REPLAY | {"algo": "qmix", "model": "magic"},
    "radio": RADIO | {"comm_range": 2, "lossy_comm": True, "comm_cost": 0.01},
    "undiscounted": {"gamma": 1, "worst_ratio": 0.3, "normalize_observations": True, "agent_index": True},
    "long_episodes": {"own_weights": True, "model": "commnet", "max_steps": 20, "comm_range": 2},
    "sides": {"opponents": {}, "critic": "centralized"},
    "sides_happo": {"opponents": {}, "algo": "happo"},
    "random_opponent": {"opponents": {"blue": "random"}, "algo": "vdn"},
    "trained_opponent": {"opponents": {"blue": "earlier_run"}, "comm_range": 2},
    "self_play": {"opponents": {"red": "self_play", "blue": "self_play"}, "comm_range": 2},
}


@pytest.fixture(autouse=True)
def gpu():
    with nullcontext() if HAS_GPU else pretend_gpu() as pretended:
        yield pretended


@contextmanager
def never_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def two_sides(task):
    agents = hetnet_envs.make(task).team.agents
    return {"red": list(agents[::2]), "blue": list(agents[1::2])}


def warmed_up(trainer):
    """After one batch and its gradients, and about to play the next."""
    list(trainer.gradients(*trainer.run_batch(0)))
    trainer._before_rollout(1)
    return trainer


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("task", TASK_OPTIONS)
@pytest.mark.sampled(2)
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


def play_without_waiting(task, setup):
    settings = BRIEF | SETUPS[setup] | {"env_name": task}
    if "opponents" in settings:
        settings["sides"] = two_sides(task)
    if setup == "trained_opponent":
        hetnet.fit(**settings | {"opponents": {}, "device": "cpu"}, total_steps=32, run_dir="earlier_run")
    trainer = warmed_up(hetnet.Trainer(hetnet.Config(**settings)))
    with never_waiting():
        return trainer._play()


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("task", TASK_OPTIONS)
@pytest.mark.sampled(5)
def test_no_rollout_waits_for_the_gpu(task, setup):
    assert all(tensor.is_cuda for tensor in tensors_of(play_without_waiting(task, setup)))


@pytest.mark.parametrize("setup", ["long_episodes", "nearest_replay", "self_play"])
def test_nor_do_those_with_a_path_of_their_own_on_the_gpu(setup):
    assert all(tensor.is_cuda for tensor in tensors_of(play_without_waiting("simple_speaker_listener", setup)))


@pytest.mark.skipif(HAS_GPU, reason="only the pretend GPU counts waits by line")
@pytest.mark.parametrize("algo", [*FOR_BOX_ACTIONS, "happo", "ppo"])
@pytest.mark.sampled(1)
def test_networks_and_losses_never_wait_even_with_an_outside_environment(algo, gpu):
    settings = REPLAY | {"model": "magic"} if algo in FOR_BOX_ACTIONS else {"finite_horizon": True}
    trainer = warmed_up(hetnet.Trainer(hetnet.Config(**TINY | settings, algo=algo, device="cuda"), BoxRelay))
    gpu.waits.clear()
    list(trainer.gradients(*trainer.run_batch(1)))
    packages = tuple(f"hetnet.{name}" for name in ("algorithms", "communication", "layers", "networks", "ops"))
    [(line, count)] = [(line, count) for line, count in gpu.waits.items() if line.startswith(packages)]
    assert line.startswith("hetnet.algorithms.updates") and count == trainer.updates_per_batch  # to log the losses


@pytest.mark.parametrize("seed", range(12))
def test_the_gpu_finds_the_same_neighbours_as_the_cpu(seed, monkeypatch):
    monkeypatch.setattr(neighbors, "PAIRS_AT_ONCE", 500)
    torch.manual_seed(seed)
    envs, agents, count = 3, 1 + 3 * seed, 5
    positions = [torch.randint(4, (envs, agents, 2)).float(), 1e3 + 4 * torch.rand(envs, agents, 3)][seed % 2]
    present, sides = torch.rand(envs, agents) < 0.8, torch.randint(1 + seed % 3, (agents,))
    reach = torch.tensor([0, 1, 2.5, math.inf])[torch.randint(seed % 4, 4, (agents,))]
    hears = torch.rand(envs, agents, agents) < 0.6 if seed % 5 == 2 else None
    positions[~present] = math.nan
    *on_gpu, hears_on_gpu = map_tensors(torch.Tensor.cuda, [positions, present, sides, reach, hears])
    with never_waiting():
        found = neighbors.nearest_senders(*on_gpu, count, hears_on_gpu)
    expected = neighbors.nearest_senders(positions, present, sides, reach, count, hears).tolist()
    monkeypatch.setattr(neighbors, "MOST_AGENTS_IN_PAIRS", 0)
    in_a_huge_team = neighbors.nearest_senders(*on_gpu, count, hears_on_gpu)
    assert found.tolist() == in_a_huge_team.tolist() == expected and in_a_huge_team.is_cuda


def test_the_replay_buffer_keeps_from_a_gpu_what_it_does_from_the_cpu():
    segments, finite, states = torch.randn(3, 2, 4), torch.tensor([True, False, True, True]), []
    for device in ("cpu", "cuda"):
        buffer = ReplayBuffer(5)
        for conditions, segment in zip([0, 1, 1], segments.to(device), strict=True):
            buffer.conditions = conditions
            buffer.add([segment], finite.to(device))
        states.append(buffer.state_dict())
    torch.testing.assert_close(*states)
    assert states[1]["added"] == 6 and buffer.sample(2, like=[segment])[0].is_cuda


def test_an_earlier_self_plays_one_side_for_half_of_the_episodes_and_for_the_whole_of_each():
    task = "simple_speaker_listener"
    settings = BRIEF | SETUPS["self_play"] | {"num_envs": 500, "rollout_steps": 9, "model": "independent"}
    trainer = hetnet.Trainer(hetnet.Config(**settings, env_name=task, sides=two_sides(task)))
    first, *later = trainer.run_batch(0)[0].inputs.observation.opposed.cpu().split(3)
    assert not first.any() and not torch.equal(*later)
    for episode in later:
        assert (episode == episode[0]).all() and not episode.all(-1).any()
        assert episode[0].float().mean(0).tolist() == pytest.approx([0.25, 0.25], abs=0.08)


@pytest.mark.parametrize("strategy", ["sync", "downpour"])
@pytest.mark.sampled(1)
def test_workers_train_resume_and_report_gpu_peaks(strategy):
    settings = BRIEF | {"nprocesses": 2, "eval_every": 1, "eval_episodes": 4, "closing_seconds": 0}
    settings |= {"rollout_steps": 2, "comm_passes": 1}
    run = hetnet.fit(hetnet.Config(**settings, strategy=strategy, num_epochs=1))
    assert min(hetnet.fit(hetnet.Config(resume=run.dir, num_epochs=2)).metrics[-1]["gpu_peak_mb"]) > 0
    assert len(hetnet.fit(hetnet.Config(resume=run.dir, num_epochs=3, device="cpu")).metrics) == 3


@pytest.mark.skipif(not HAS_GPU, reason="the pretend GPU has no memory to measure")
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
    policy = hetnet.fit(hetnet.Config(**TINY, device="cuda", total_steps=32), env=Relay).policy
    assert policy.act(Relay().reset(0)[0])["runner_0"] in (-1, 0, 1)


def test_a_batched_simulator_is_only_ever_built_on_the_runs_device():
    devices = []

    class GpuOnly(Riddle):
        def __init__(self, num_envs, device):
            super().__init__(num_envs, device)
            devices.append(device.type)

    class Doubled(hetnet.RewardTerm):  # a plug-in, so that the checks also try a batch
        def forward(self, rollout):
            return 2 * rollout.reward

    settings = TINY | {"device": "cuda", "eval_every": 1, "closing_seconds": 0, "total_steps": 32}
    run = hetnet.fit(**settings, env=GpuOnly, reward_terms=[Doubled])
    assert "eval" in run.metrics[-1] and devices == ["cuda"] * 3  # to check, to train and to evaluate


def test_a_policy_that_is_loaded_with_other_options_builds_its_simulator_on_its_own_device(monkeypatch):
    run, devices = hetnet.fit(**BRIEF, model="independent", total_steps=32), []

    def make(source, num_envs, device, **others):
        devices.append(device.type)
        return hetnet_envs.make(source, num_envs, device, **others)

    monkeypatch.setattr("hetnet.rollouts.environment.make", make)
    hetnet.load_policy(run.dir, device="cuda", max_steps=5)
    assert devices == ["cuda"]


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_vmas_and_the_actions_do_not_share_a_random_stream(device):
    pytest.importorskip("vmas")

    def starts(draws_between):
        env = hetnet_envs.make("vmas/simple_spread", 2, device, options={"max_steps": 1})
        first = env.reset(7)
        torch.rand(draws_between, device="cuda")
        return first.positions, env.step([torch.zeros(2, 3, 2, device=device)]).observation.positions

    torch.cuda.init()
    torch.manual_seed(1)
    before, undisturbed = torch.cuda.get_rng_state(), starts(0)
    assert torch.equal(torch.cuda.get_rng_state(), before)
    torch.testing.assert_close(starts(5), undisturbed)
    assert not torch.equal(*undisturbed)


def test_vmas_stays_on_the_gpu():
    pytest.importorskip("vmas")
    trainer = hetnet.Trainer(hetnet.Config(**TINY, device="cuda", env_name="vmas/simple_spread", max_steps=3))
    assert trainer.env.env.device.type == "cuda" and all(
        tensor.is_cuda for tensor in tensors_of(trainer.run_batch(0)[0])
    )
