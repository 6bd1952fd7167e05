import json
import socket
from pathlib import Path

import pytest
import torch

import hetnet
from hetnet.storage.folder import read_metrics
from processes import TINY, finish, flags, launch
from toy_trainers import plain_training

SCRIPT = """
import json, os, torch, torch.distributed, hetnet
from toy_trainers import Counter, Regression

torch.distributed.init_process_group("gloo")
config, found = hetnet.Config(nprocesses=2, epoch_size=6, n_push=4, n_pull=3), {}
with hetnet.MultiProcessTrainer(config, Regression) as trainer:
    found["start"] = trainer.trainer.weight.tolist()
    found["peaks"] = [trainer.train_batch(epoch) for epoch in range(4)][-1][1]
    found["sync"] = torch.cat(trainer.trainer.params).tolist()
for strategy in (hetnet.DownpourTrainer, hetnet.WarehouseTrainer):
    with strategy(config, Counter) as trainer:
        pushed = sum(trainer.train_batch(epoch)[0]["by_rank"] for epoch in range(2))
        found[strategy.__name__] = [pushed.tolist(), (-trainer.trainer.params[0]).tolist()]
json.dump(found, open(f"found{os.environ['RANK']}.json", "w"))
"""


def two_nodes(*words):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    common = ["-m", "torch.distributed.run", "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", port]
    nodes = [launch(*common, "--node-rank", rank, *words, env={"GLOO_SOCKET_IFNAME": "lo"}) for rank in range(2)]
    try:
        results = [finish(node) for node in nodes]
    finally:
        for node in nodes:
            node.terminate()
    assert [result.returncode for result in results] == [0, 0], [result.stderr for result in results]
    return results


@pytest.mark.slow
def test_two_nodes_train_a_users_model_as_one_machine_would():
    Path("script.py").write_text(SCRIPT)
    two_nodes("script.py")
    first, second = (json.loads(Path(f"found{rank}.json").read_text()) for rank in range(2))
    plain = plain_training(torch.tensor(first["start"], dtype=torch.float64), [[0, 1, 2, 3]] * 4)
    assert first == second and len(first["peaks"]) == 4
    assert first["sync"] == pytest.approx(torch.cat(plain.params).tolist(), abs=1e-12)
    for pushed, applied in (first["DownpourTrainer"], first["WarehouseTrainer"]):
        assert pushed == applied and min(pushed) > 0


@pytest.mark.slow
def test_two_nodes_of_two_workers_train_a_team_as_one_machine_with_four():
    settings = TINY | {"optimizer": "sgd", "lrate": 0.1, "total_steps": 128}
    leader, other = two_nodes("-m", "hetnet.train", *flags(**settings | {"nprocesses": 2, "run_dir": "both"}))
    assert "epoch 2" in leader.stdout and not other.stdout
    assert [len(line["cpu_peak_mb"]) for line in read_metrics(Path("both"))] == [4, 4]
    alone = hetnet.fit(hetnet.Config(**settings | {"nprocesses": 4}))
    torch.testing.assert_close(
        hetnet.load_policy("both").trained.weights, alone.policy.trained.weights, atol=1e-5, rtol=1e-4
    )
