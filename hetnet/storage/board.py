"""TensorBoard's event file. It is a view of `metrics.jsonl`, and is written again from it when a run resumes."""

import io
import textwrap
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2, metadata as custom_scalars
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from hetnet.storage.files import write_whole
from hetnet.storage.metrics import flat_metrics

SECTIONS = {
    "loss": ("policy_loss", "value_loss", "entropy", "approx_kl", "grad_norm", "lrate"),
    "diagnosis": ("reward_per_step", "reward_size", "explained_variance", "clipped_share", "saturated_share"),
    "communication": ("bits_per_agent_step", "link_share"),
    "progress": ("epoch", "env_steps", "updates", "elapsed_s", "steps_per_s", "episodes", "stopped_early"),
    "health": ("worker_restarts", "worker_retirements", "skipped_updates"),
    "memory": ("cpu_peak_mb", "gpu_peak_mb"),
    "workers": ("worker_updates", "staleness"),
}
_WHOLE_SECTIONS = {"eval": "eval", "losses": "loss", "figures": "figures", "scalars": "scalars"}
_WHOLE_SECTIONS["random_play"] = "random_play"
_SECTION_OF = {name: section for section, names in SECTIONS.items() for name in names}
_EVALUATED = ("train/", "communication/")  # the sections whose metrics an evaluation has too


def tagged(line: Mapping[str, Any]) -> dict[str, float | None]:
    """A line's metrics by their TensorBoard tags."""
    metrics = {name: value for name, value in line.items() if name not in ("time", "compute", "policy", "options")}
    tags = {name: _WHOLE_SECTIONS.get(name) or f"{_SECTION_OF.get(name, 'train')}/{name}" for name in metrics}
    return flat_metrics({tags[name]: value for name, value in metrics.items()})


def find_tag(line: Mapping[str, Any], name: str, evaluates: bool) -> str:
    """The TensorBoard tag that is or ends in `name`. A run that `evaluates` gets the evaluation's, if it has one.

    The line may have no value there. Raises `KeyError` if the run has no such metric.
    """
    metrics = tagged(line)
    if name in metrics or (name.startswith("eval/") and evaluates and "eval" not in line):
        return name
    for tag in metrics:
        if tag.endswith(f"/{name}"):
            return f"eval/{tag.partition('/')[2]}" if evaluates and tag.startswith(_EVALUATED) else tag
    raise KeyError(name)


def find_metric(line: Mapping[str, Any], name: str) -> float | None:
    """The value of that metric in the line: the training one, if the line has an evaluation's too."""
    return tagged(line).get(find_tag(line, name, evaluates=False))


def opening_summaries(settings: str) -> list[Any]:
    """The settings as text, and under Custom Scalars charts beside random play, and of all workers' memory."""
    beside_random = [
        layout_pb2.Chart(title=title, multiline=layout_pb2.MultilineChartContent(tag=[f"^({sections})/{name}$"]))
        for title, sections, name in [
            ("An agent's return", "train|eval|eval/baseline|random_play", "agent_return"),
            ("Reward per step", "diagnosis|random_play", "reward_per_step"),
        ]
    ]
    charts = [
        layout_pb2.Chart(
            title=f"{kind.upper()} memory peaks (MB)",
            multiline=layout_pb2.MultilineChartContent(tag=[f"^memory/{kind}_peak_mb/"]),
        )
        for kind in ("cpu", "gpu")
    ]
    categories = {"Workers": charts, "Beside random play and the baseline": beside_random}
    layout = layout_pb2.Layout(category=[layout_pb2.Category(title=key, chart=categories[key]) for key in categories])
    layout_summary = Summary()
    layout_summary.value.add(
        tag=custom_scalars.CONFIG_SUMMARY_TAG,
        metadata=custom_scalars.create_summary_metadata(),
        tensor=make_tensor_proto(layout.SerializeToString()),
    )
    return [text_pb("settings", textwrap.indent(settings, "    ")), layout_summary]  # indented, Markdown leaves it be


class EventFile:
    """Writes at once and in the caller's thread, so a full disk is an error and never a hang."""

    def __init__(self, folder: Path, suffix: str = "hetnet", lines: Iterable[Mapping[str, Any]] = ()) -> None:
        """Starts a file with `lines`. Once that is on disk, the earlier files with that suffix are deleted."""
        earlier, start = list(folder.glob(f"events.out.tfevents.*.{suffix}")), io.BytesIO()
        self._writer = RecordWriter(start)
        self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))
        for line in lines:
            self.add_line(line)
        path = folder / f"events.out.tfevents.{time.time():.6f}.{suffix}"
        write_whole(path, start.getvalue(), partial_name=suffix)  # TensorBoard reads any file named for events
        self._writer = RecordWriter(path.open("ab"))
        for old in earlier:
            old.unlink()

    def add_line(self, line: Mapping[str, Any]) -> None:
        scalars = {tag: value for tag, value in tagged(line).items() if value is not None}
        self.add_scalars(scalars, line["env_steps"], line["time"])

    def add_scalars(self, scalars: Mapping[str, float], step: int, wall_time: float) -> None:
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()])
        self.add_summary(summary, step, wall_time)

    def add_video(self, gif: bytes, step: int) -> None:
        width, height = Image.open(io.BytesIO(gif)).size
        image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=gif)
        self.add_summary(Summary(value=[Summary.Value(tag="policy", image=image)]), step, time.time())

    def add_summary(self, summary: Any, step: int, wall_time: float) -> None:
        self._write(Event(wall_time=wall_time, step=step, summary=summary))

    def close(self) -> None:
        self._writer.close()

    def _write(self, event: Any) -> None:
        self._writer.write(event.SerializeToString())
        self._writer.flush()
