"""`best.pt`: the policy with the best `--best_metric`, at the task as it now stands.

With `--constraints`, one that is shown to keep them beats one that may, and that beats the nearest of the rest.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from hetnet.evaluation.verdicts import Standing, excess, judge_bounds, standing
from hetnet.runs.evaluating import Evaluator
from hetnet.settings.best_metric import parse_best_metric
from hetnet.settings.config import Config
from hetnet.storage import checkpoints
from hetnet.storage.board import find_tag, tagged
from hetnet.storage.checkpoints import Checkpoint
from hetnet.storage.experiment import Experiment
from hetnet.storage.folder import Line, RunFolder
from hetnet.system.errors import BadInputError, warn

Options = dict[str, Any]


class Rank(NamedTuple):
    standing: Standing
    score: float


def _verdicts(line: Line, config: Config) -> list[dict[str, Any]]:
    return list(judge_bounds(line.get("eval") or line, config.bounds).values())


def standing_of(line: Line, config: Config) -> Standing:
    """With the worst of the constraints, by the line's evaluation or else its training episodes."""
    return min(map(standing, _verdicts(line, config)), default=Standing.HOLDS)


class BestKeeper:
    def __init__(self, folder: RunFolder, evaluator: Evaluator, write: Callable[[Checkpoint], bool]) -> None:
        """`write` saves a checkpoint as the best, and says whether that worked."""
        self.folder, self.evaluator, self.config, self.write = folder, evaluator, evaluator.config, write
        self._metric, self._has_missed = parse_best_metric(self.config.best_metric), False
        self._rank: Rank | None = None
        self._scored_under = ""
        self._earlier_episodes = 0  # about how many episodes that began under other options are still to come
        team = evaluator.strategy.trainer.env.team
        # The sum of the returns of sides that all learn says nothing about who has improved.
        self._prefers_latest = len(team.sides) - len(team.opponents) > 1 and self.config.best_metric == "team_return"
        with suppress(BadInputError):  # there is none yet, or it is damaged and will be replaced
            best = checkpoints.find_checkpoint(folder.path, best=True)
            then = best.config()
            options = best.progress.get("scored_with", then.evaluation_options(best.options))
            self._scored_under = best.experiment(folder.source, options).score_key()
            self._rank = Rank(Standing(best.progress.get("standing", Standing.HOLDS)), best.progress["score"])

    @property
    def standing(self) -> Standing:
        return self._rank.standing if self._rank else Standing.BROKEN

    def consider(self, line: Line, trained_with: Options, checkpoint: Callable[[], Checkpoint]) -> None:
        """`trained_with` are the reset options of the epoch's episodes."""
        if (tag := self._tag(line)) is None or (value := tagged(line).get(tag)) is None:
            return
        is_evaluated = tag.startswith("eval/")
        options = self.evaluator.options if is_evaluated else trained_with
        conditions, rank = self._conditions(options), self._ranked(line, value)
        if self._rank is not None and conditions != self._scored_under:
            self._rank = self._score_again(tag, line["epoch"], options, checkpoint) if is_evaluated else None
            self._earlier_episodes = self.config.num_envs if tag.startswith("train/") else 0
        self._scored_under = conditions
        if self._rank is None or rank >= self._rank or self._prefers_latest:
            # A mean that still holds episodes of the earlier task sets no bar for later ones.
            self._keep(checkpoint(), Rank(Standing.BROKEN, -math.inf) if self._earlier_episodes > 0 else rank, options)
        self._earlier_episodes -= line["episodes"]

    def goes_by_evaluation(self, line: Line) -> bool:
        with suppress(KeyError):
            return find_tag(line, self._metric.name, evaluates=bool(self.config.eval_every)).startswith("eval/")
        return False

    def is_outdated(self, options: Options) -> bool:
        """Whether the best score is of another task than that with these options."""
        return self._rank is not None and self._conditions(options) != self._scored_under

    def _ranked(self, line: Line, value: float) -> Rank:
        if worst := standing_of(line, self.config):
            return Rank(worst, self._metric.sign * value)
        return Rank(worst, -sum(map(excess, _verdicts(line, self.config))))

    def _conditions(self, options: Options) -> str:
        return Experiment.of(self.config, self.folder.source, options).score_key()

    def _tag(self, line: Line) -> str | None:
        try:
            return find_tag(line, self._metric.name, evaluates=bool(self.config.eval_every))
        except KeyError:
            if self._rank is None and not self._has_missed:
                warn(f"best_metric names {self._metric.name}, but so far the metrics are {', '.join(tagged(line))}")
            self._has_missed = True
            return None

    def _score_again(self, tag: str, epoch: int, options: Options, latest: Callable[[], Checkpoint]) -> Rank | None:
        """The task has changed: evaluate the best checkpoint on the new one, and save it with that score."""
        try:
            best = checkpoints.find_checkpoint(self.folder.path, best=True)
        except BadInputError:
            return None
        if (value := tagged(line := self.evaluator.play(epoch, saved=best)).get(tag)) is None:
            return None
        now = latest()
        training = best.training | {"options": now.options, "workers": []}  # workers' states are of the old task
        progress = best.progress | {name: now.progress[name] for name in ("given", "source", "callbacks")}
        moved = best._replace(settings=now.settings, team=now.team, training=training, progress=progress)
        return self._rank if self._keep(moved, self._ranked(line, value), options) else None

    def _keep(self, checkpoint: Checkpoint, rank: Rank, options: Options) -> bool:
        checkpoint.progress.update(score=rank.score, standing=int(rank.standing), scored_with=options)
        if written := self.write(checkpoint):
            self._rank = rank
        return written
