"""The end of a run: its result, and what TensorBoard and Weights & Biases get."""

import io
import itertools
import json
import re
import textwrap
from pathlib import Path

import pytest
from PIL import Image
from ruamel.yaml import YAML
from scipy import stats
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout

import hetnet
from games import Lottery
from hetnet.evaluation import episodes
from hetnet.evaluation.intervals import wilson
from hetnet.storage.board import tagged
from processes import TINY

SHORT = TINY | {"num_envs": 16, "total_steps": 256, "eval_every": 1}


@pytest.mark.parametrize(("mean", "least", "most"), [(0, 1537, 1552), (5, 300, 480), (100, 100, 112)])
def test_the_closing_evaluation_plays_until_its_interval_is_tight(mean, least, most, capsys):
    run = hetnet.fit(env=Lottery, env_args={"mean": mean}, closing_seconds=10**6, **SHORT)
    early, closing = (line["eval"] for line in run.metrics)
    count, found, sem = (closing[name] for name in ("episodes", "agent_return", "agent_return_sem"))
    assert early["episodes"] == 16 and least <= count <= most and sem == pytest.approx(count**-0.5, rel=0.15)
    low, high = stats.t.interval(0.95, count - 1, found, sem)
    printed = capsys.readouterr().out
    assert f"over {count} fresh episodes" in printed and f"return {low:.2f} to {high:.2f}" in printed


def test_it_stops_at_the_time_limit_and_a_given_count_is_kept(monkeypatch):
    monkeypatch.setattr(episodes, "time", type("Clock", (), {"monotonic": itertools.count(0, 4).__next__}))
    assert hetnet.fit(env=Lottery, **SHORT).metrics[-1]["eval"]["episodes"] == 7 * 16  # an eighth wave ends at 32 s
    assert hetnet.fit(env=Lottery, eval_episodes=20, **SHORT).metrics[-1]["eval"]["episodes"] == 20


@pytest.mark.parametrize(("wins", "count"), [(0, 5), (7, 20), (100, 100)])
def test_the_interval_of_a_share_is_scipys(wins, count):
    assert wilson(wins / count, count) == pytest.approx(stats.binomtest(wins, count).proportion_ci(method="wilson"))


def test_tensorboard_has_the_settings_the_workers_charts_and_a_recording():
    run = hetnet.fit(**SHORT | {"nprocesses": 2, "video_frames": 5}, max_steps=3, eval_episodes=1)
    events = EventAccumulator(str(run.dir)).Reload()
    [text], [layout], [video] = (
        [event.tensor_proto.string_val[-1] for event in events.Tensors(tag)]
        for tag in ("settings", "custom_scalars__config__", "policy")
    )
    assert (
        text.startswith(b"    ")
        and YAML(typ="safe").load(textwrap.dedent(text.decode())).items() > run.config.saved().items()
    )
    charts = [chart.multiline.tag[0] for chart in Layout.FromString(layout).category[0].chart]
    assert [[tag for tag in events.Tags()["tensors"] if re.match(pattern, tag)] for pattern in charts] == [
        [f"memory/{kind}_peak_mb/worker_{rank}" for rank in (0, 1)] for kind in ("cpu", "gpu")
    ]
    assert Image.open(io.BytesIO(video)).n_frames == 5


def test_wandb_gets_the_same_metrics_offline(monkeypatch):
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(Path("home").absolute()))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    try:
        run = hetnet.fit(**SHORT | {"video_frames": 2}, max_steps=3, eval_episodes=1, wandb_project="trial")
    finally:
        wandb.teardown()
    [log] = run.dir.glob("wandb/offline-run-*/*.wandb")
    # Records in LevelDB's log format, after a header of 7 bytes. These all fit in its first block.
    data, rows = io.BytesIO(log.read_bytes()[7:]), []
    while header := data.read(7):
        items = Record.FromString(data.read(int.from_bytes(header[4:6], "little"))).history.item
        rows += (
            [{item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}] if items else []
        )
    for line, row in zip(run.metrics, rows[:-1], strict=True):
        metrics = {tag: value for tag, value in tagged(line).items() if value is not None}
        assert {tag: row[tag] for tag in metrics} == metrics
    assert list(log.parent.glob("files/media/videos/policy*.gif"))


def test_a_missing_wandb_is_one_line(monkeypatch):
    monkeypatch.setattr("hetnet.storage.wandb_mirror.find_spec", lambda name: None)
    with pytest.raises(hetnet.BadInputError, match="pip install wandb"):
        hetnet.fit(**SHORT, wandb_project="trial")
