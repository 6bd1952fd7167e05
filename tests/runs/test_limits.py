"""Too large a run is refused before it starts."""

from contextlib import nullcontext
from itertools import accumulate
from types import SimpleNamespace

import pytest
import torch

import hetnet
from hetnet.evaluation import sizing
from hetnet.evaluation.episodes import open_evaluation
from hetnet.runs.assembly import find_plugins
from hetnet.runs.checks import memory as memory_estimate
from hetnet.system import resources
from processes import TINY, finish, train
from toy_networks import make_team

GB = 2**30


def test_a_network_that_ulimit_has_no_room_for():
    prelude = f"import resource; resource.setrlimit(resource.RLIMIT_AS, ({4 * GB}, {4 * GB}))"
    result = finish(train(prelude, **TINY | {"hid_size": 1024}, comm_passes=16))
    [message] = result.stderr.splitlines()
    assert result.returncode == 2 and "ulimit" in message and "lower hid_size or comm_passes" in message


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"hid_size": 4096, "comm_passes": 16}, "hid_size"),
        ({"dim": 64, "vision": 64}, "dim or vision"),
        ({"num_envs": 10**6}, "num_envs"),
        ({"env_name": "swarm_rescue", "dim": 1024, "num_envs": 100}, "num_envs or the size"),
        ({"nprocesses": 100, "num_envs": 100}, "nprocesses"),
    ],
)
def test_the_message_names_what_takes_the_most(settings, remedy, monkeypatch):
    monkeypatch.setattr(memory_estimate, "usable_memory", lambda: 2 * GB)
    with pytest.raises(hetnet.BadInputError, match=f"needs about .* but 2.0 GB is available.*lower {remedy}"):
        hetnet.fit(**TINY | settings, total_steps=1)


@pytest.mark.parametrize(
    ("membership", "folder", "limit", "usage", "prefix"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current", ""),
        ("4:memory:/job", "memory/job", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_what_the_cgroup_already_uses_is_not_available(membership, folder, limit, usage, prefix, tmp_path, monkeypatch):
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "membership").write_text(membership)
    for name, text in {limit: "9000", usage: "7000", "memory.stat": f"anon 1\n{prefix}inactive_file 500"}.items():
        (tmp_path / folder / name).write_text(text)
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    assert resources.usable_memory() == 2500


def test_many_agents_with_weights_of_their_own_are_refused_before_any_is_built(monkeypatch):
    monkeypatch.setattr(memory_estimate, "usable_memory", lambda: 4 * GB)
    monkeypatch.setattr(hetnet.HetNet, "__init__", lambda *_: pytest.fail("it was built"))
    with pytest.raises(hetnet.BadInputError, match="in the place of own_weights"):
        hetnet.fit(**TINY | {"num_envs": 1, "rollout_steps": 1}, env="simple_spread", nagents=512, own_weights=True)


def test_an_evaluation_plays_fewer_episodes_at_once_or_is_refused(monkeypatch):
    policy = hetnet.fit(**TINY, env="swarm_rescue", total_steps=1).policy
    large = {"env_args": {"dim": 48, "nscouts": 36, "nmedics": 36}, "comm_delay": 50}
    monkeypatch.setattr(sizing, "usable_memory", lambda: GB // 16)
    with open_evaluation(policy, 330, None, large) as setup:
        seen, memory = setup.env.reset(0), setup.actor.initial_memory(setup.env.num_envs)
        with torch.profiler.profile(profile_memory=True) as profile:
            setup.actor.act(seen, memory)
    events = sorted(profile.events(), key=lambda event: event.time_range.start)
    changes = [event.self_cpu_memory_usage for event in events]
    assert GB // 256 < max(accumulate(changes)) < GB // 16
    monkeypatch.setattr(sizing, "usable_memory", lambda: GB // 256)
    with pytest.raises(hetnet.BadInputError, match=r"one episode needs about.*lower comm_delay"):
        hetnet.evaluate_policy(policy, 330, **large)


@pytest.mark.parametrize(("host", "gpu", "refused"), [(64, 1, False), (2, 64, True)])
def test_replay_is_charged_to_the_host_on_any_device(host, gpu, refused, monkeypatch):
    monkeypatch.setattr(memory_estimate, "usable_memory", lambda: host * GB)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gpu * GB))
    config = hetnet.Config(**TINY, algo="qmix", replay_steps=10**6, device="cuda:0")
    with pytest.raises(hetnet.BadInputError, match=r"GB of memory.*replay_steps") if refused else nullcontext():
        memory_estimate.require_memory(config, make_team(2), find_plugins(config), torch.nn.Linear(1, 1), 4 * GB)
