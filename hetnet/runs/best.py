"""`best.pt`: the policy with the best `--best_metric`, at the task as it now stands."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hetnet.runs.evaluating import Evaluator
from hetnet.runs.metric_names import find_tag
from hetnet.settings.best_metric import parse_best_metric
from hetnet.settings.config import Config
from hetnet.storage import checkpoints
from hetnet.storage.board import tagged
from hetnet.storage.checkpoints import Checkpoint
from hetnet.storage.experiment import Experiment, Source
from hetnet.storage.folder import Line
from hetnet.system.errors import BadInputError

Options = dict[str, Any]


class BestKeeper:
    def __init__(
        self, config: Config, source: Source, evaluator: Evaluator, run_dir: Path, write: Callable[[Checkpoint], bool]
    ) -> None:
        """`write` saves a checkpoint as the best, and says whether that worked."""
        self.config, self.source, self.evaluator, self.run_dir, self.write = config, source, evaluator, run_dir, write
        self._metric, self._has_missed = parse_best_metric(config.best_metric), False
        self._score: float | None = None
        self._scored_under = ""
        self._earlier_episodes = 0  # about how many episodes that began under other options are still to come
        team = evaluator.strategy.trainer.env.team
        # The sum of the returns of sides that all learn says nothing about who has improved.
        self._prefers_latest = len(team.sides) - len(team.opponents) > 1 and config.best_metric == "team_return"
        with suppress(BadInputError):  # there is none yet, or it is damaged and will be replaced
            best = checkpoints.find_checkpoint(run_dir, best=True)
            then = best.config()
            options = best.progress.get("scored_with", then.evaluation_options(best.options))
            self._score, self._scored_under = best.progress["score"], best.experiment(source, options).score_key()

    def consider(self, line: Line, trained_with: Options, checkpoint: Callable[[], Checkpoint]) -> None:
        """`trained_with` are the reset options of the epoch's episodes."""
        if (tag := self._tag(line)) is None or (value := tagged(line).get(tag)) is None:
            return
        is_evaluated = tag.startswith("eval/")
        options = self.evaluator.options if is_evaluated else trained_with
        conditions = Experiment.of(self.config, self.source, options).score_key()
        if conditions != self._scored_under and self._score is not None:
            self._score = self._score_again(tag, line["epoch"], options, checkpoint) if is_evaluated else None
            self._earlier_episodes = self.config.num_envs if tag.startswith("train/") else 0
        self._scored_under, score = conditions, self._metric.sign * value
        if self._score is None or score >= self._score or self._prefers_latest:
            # A mean that still holds episodes of the earlier task sets no bar for later ones.
            self._keep(checkpoint(), -math.inf if self._earlier_episodes > 0 else score, options)
        self._earlier_episodes -= line["episodes"]

    def _tag(self, line: Line) -> str | None:
        try:
            return find_tag(line, self._metric.figure, evaluates=bool(self.config.eval_every))
        except KeyError:
            if self._score is None and not self._has_missed:
                logging.getLogger("hetnet").warning(
                    "warning: best_metric names %s, but so far the metrics are %s",
                    self._metric.figure,
                    ", ".join(tagged(line)),
                )
            self._has_missed = True
            return None

    def _score_again(self, tag: str, epoch: int, options: Options, latest: Callable[[], Checkpoint]) -> float | None:
        """The task has changed: evaluate the best checkpoint on the new one, and save it with that score."""
        try:
            best = checkpoints.find_checkpoint(self.run_dir, best=True)
        except BadInputError:
            return None
        if (value := tagged(self.evaluator.play(epoch, saved=best)).get(tag)) is None:
            return None
        now = latest()
        training = best.training | {"options": now.options, "workers": []}  # workers' states are of the old task
        progress = best.progress | {name: now.progress[name] for name in ("given", "source", "callbacks")}
        moved = best._replace(settings=now.settings, team=now.team, training=training, progress=progress)
        return self._score if self._keep(moved, self._metric.sign * value, options) else None

    def _keep(self, checkpoint: Checkpoint, score: float, options: Options) -> bool:
        checkpoint.progress.update(score=score, scored_with=options)
        if written := self.write(checkpoint):
            self._score = score
        return written
