"""Too large a run is refused before it starts."""

import pytest

import hetnet
from hetnet.system import resources
from hetnet.training import memory_estimate
from processes import TINY, finish, train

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
