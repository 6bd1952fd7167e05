"""What rank 0 does with each epoch: make its metrics line, evaluate, save, and show it."""

import json
import time
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from hetnet.distributed.job import TrainResult
from hetnet.distributed.protocol import Stat, add_stats, means_of
from hetnet.distributed.worker import snapshot
from hetnet.networks.heads import ActionHead
from hetnet.rollouts.collector import COST_SPREAD, INFO_NAMES, MEAN_REWARD_SIZE
from hetnet.rollouts.episode_statistics import TRAFFIC, results
from hetnet.rollouts.info_metrics import warn_of_missing
from hetnet.runs.backlog import Backlog
from hetnet.runs.best import BestKeeper, standing_of
from hetnet.runs.callbacks import Callbacks
from hetnet.runs.diagnosis import diagnose, diagnose_bounds, diagnose_zero_sum
from hetnet.runs.evaluating import Evaluator
from hetnet.runs.terminal import Display
from hetnet.runs.trainer import COMPLETED, FOR_POOLING, SCALARS_READ
from hetnet.settings.schedules import Clock, changing_scalars, unread_scalars
from hetnet.storage import checkpoints
from hetnet.storage.board import SECTIONS
from hetnet.storage.checkpoints import Checkpoint
from hetnet.storage.experiment import as_json, fingerprint
from hetnet.storage.folder import Line, RunFolder, strict
from hetnet.storage.plain_data import UnsavableError
from hetnet.system.errors import warn, why_not_written
from hetnet.system.resources import MEBIBYTE
from hetnet.system.user_code import describe_failure

DIVERGED = 100  # a value loss; it is in units of the returns' variance, and usually below 1
COUNTERS = ("worker_restarts", "worker_retirements", "skipped_updates")
Peaks = tuple[list[int], list[int]]


@dataclass
class Progress:
    """How far a run has come. It is saved in checkpoints, so that a stop may fall in the middle of an epoch."""

    epoch: int = 0  # epochs finished
    elapsed_s: float = 0.0
    counters: dict[str, int] = field(default_factory=lambda: dict.fromkeys(COUNTERS, 0))
    unfinished: Stat = field(default_factory=dict)  # the sums of the epoch under way
    callbacks: dict[str, Any] = field(default_factory=dict)  # their states in the checkpoint that was resumed

    def add(self, result: TrainResult, incidents: Stat, seconds: float) -> None:
        stat = {name: value for name, value in result.stat.items() if name != FOR_POOLING}
        self.unfinished = add_stats([self.unfinished, stat, result.counts, incidents, {"seconds": seconds}])

    def finish_epoch(self) -> Stat:
        sums, self.unfinished = self.unfinished, {}
        self.epoch += 1
        self.counters = {name: count + sums.get(name, 0) for name, count in self.counters.items()}
        return sums


class EpochLogger:
    def __init__(
        self,
        folder: RunFolder,
        progress: Progress,
        evaluator: Evaluator,
        callbacks: Callbacks,
        random_play: Mapping[str, float],
    ) -> None:
        self.random_play, self._awaits_rewards = random_play, True
        self.folder, self.progress, self.evaluator, self.callbacks = folder, progress, evaluator, callbacks
        self.strategy, self.trainer, self.config = evaluator.strategy, evaluator.strategy.trainer, evaluator.config
        self.why_unsaved, self._unchecked_infos = "", True
        self.display = Display(self.config.total_steps, self.strategy.steps)
        self.backlog = Backlog()
        self._diverging = 0  # epochs in a row
        self._info_names: set[str] = set()
        self._unread: set[str] = set()  # scalars that have been warned of
        write = partial(checkpoints.write_checkpoint, checkpoints.checkpoint_folder(folder.path) / checkpoints.BEST)
        self._best = BestKeeper(folder, evaluator, partial(self._attempt, write))

    def record(self, peaks: Peaks, out_of_time: bool) -> None:
        """End the epoch: evaluate if that is due, call the callbacks, and write and show its metrics line."""
        config, strategy, sums = self.config, self.strategy, self.progress.finish_epoch()
        epoch, trained_with = self.progress.epoch, self._training_options(self.progress.epoch - 1)
        line = self._line(self.progress, sums, peaks)
        finished = strategy.steps >= config.total_steps or out_of_time
        self._warn_if_diverging(line)
        self._warn_if_zero_sum(line, sums)
        read = {*sums.get(SCALARS_READ, ()), *self.trainer.scalars.read, *self._unread}
        for name, complaint in unread_scalars(strategy.job.steering.scalars, read).items():
            warn(f"a callback has set {complaint}")
            self._unread.add(name)
        self._info_names.update(sums.get(INFO_NAMES, ()))
        if self._unchecked_infos and (line["episodes"] or finished):  # some are reported only as an episode ends
            warn_of_missing(config, self._info_names)
            self._unchecked_infos = False
        shows_start = epoch == 1 and config.warmup > 0  # so that the policy that it started from can be the best
        evaluates = bool(config.eval_every) and (epoch % config.eval_every == 0 or finished or shows_start)
        if not finished and self._close_later(line, evaluates, trained_with):
            return
        self.backlog.finish()
        try:
            if evaluates:
                line |= self.evaluator.evaluate(epoch, closing=finished)
            self.callbacks.epoch(line)
            if self.callbacks.stop_wanted and strategy.steps < config.total_steps:
                line["stopped_early"] = True
            if config.eval_every and (finished or self.callbacks.stop_wanted):
                is_closing = finished or ("eval" in line and not config.closing_seconds)
                # The result must be of the task that the checkpoint is saved with, which a callback may have changed.
                if not is_closing or self._options_changed():
                    line |= self.evaluator.evaluate(epoch, closing=True)
        finally:  # the epoch was trained, even if a callback fails
            line = self._append(line, trained_with)
        self._conclude(line, trained_with)

    def _close_later(self, line: Line, evaluates: bool, trained_with: dict[str, Any]) -> bool:
        """Leave the rest of `record` to the backlog, unless the next epoch depends on it. Returns whether it did."""
        config, job = self.config, self.strategy.job
        if self.callbacks.listening or not self._best.goes_by_evaluation(line):
            return False
        evaluation: Callable[[], dict[str, Any]] = dict
        checkpoint: Any = None
        if evaluates:
            self.backlog.finish()
            # A lone process may have one core, and a subprocess on a GPU or a second replay buffer takes much memory.
            has_room = job.has_subprocesses and job.machines.count == 1 and config.device == "cpu"
            if not has_room or config.replay_steps or self._best.is_outdated(self.evaluator.present_options()):
                return False
            checkpoint = self._checkpoint(self.strategy.state_dict())  # in case it turns out to be the best
            evaluation = self.evaluator.begin(line["epoch"])

        def close() -> None:
            written = self._append(line | evaluation(), trained_with)
            self._best.consider(written, trained_with, lambda: checkpoint)
            self.display.show_epoch(written)

        self.backlog.add(close)
        return True

    def close(self) -> None:
        """Write what is still to be written. An evaluation under way is called off."""
        if self.evaluator.under_way:
            self.evaluator.under_way.abandoned = True
        self.backlog.close()

    def record_unfinished(self, peaks: Peaks) -> None:
        """A closing line for a run whose time ends within an epoch. A resume sets it aside, and finishes the epoch."""
        self.backlog.finish()
        progress = deepcopy(self.progress)
        line = self._line(progress, progress.finish_epoch(), peaks)
        trained_with = self._training_options(self.progress.epoch)
        if self.config.eval_every:
            line |= self.evaluator.evaluate(progress.epoch, closing=True)
        line = self._append(line, trained_with)
        self._conclude(line, trained_with)

    def _training_options(self, epoch: int) -> dict[str, Any]:
        job = self.strategy.job
        return self.config.task_ramp(epoch) | self.config.reset_options(job.clock().progress, job.steering.options)

    def _options_changed(self) -> bool:
        return fingerprint(self.evaluator.present_options()) != fingerprint(self.evaluator.options)

    def _append(self, line: Line, trained_with: dict[str, Any]) -> Line:
        """Write the line with the reset options behind its result, by which a report tells tasks apart."""
        options = self.evaluator.options if "eval" in line else trained_with
        if options and (self.config.curriculum or self.config.callbacks):
            line["options"] = json.loads(json.dumps(options, default=as_json, skipkeys=True))
        self.folder.append(line := dict(strict(line)))
        return line

    def _conclude(self, line: Line, trained_with: dict[str, Any]) -> None:
        """Keep the policy if the written line is the best so far, and show the line."""
        # The workers' states let a resume from the best be exact, but the other machines are not here to give theirs.
        state = self.strategy.state_dict if self.strategy.job.machines.count == 1 else self.strategy.master_state
        self._best.consider(line, trained_with, lambda: self._checkpoint(state()))
        self.display.show_epoch(line)

    def _warn_if_diverging(self, line: Line) -> None:
        """A final observation gets no target. If agents drift outwards, its value is a guess that feeds on itself."""
        self._diverging = self._diverging + 1 if (line["value_loss"] or 0) > DIVERGED else 0
        if self._diverging == 3 and not self.config.ends_at_time_limit:
            loss = line["value_loss"]
            warn(f"value_loss has grown to {loss:.3g}; if episodes end at a time limit, try --finite_horizon")

    def _warn_if_zero_sum(self, line: Line, sums: Stat) -> None:
        if self._awaits_rewards and line["reward_size"] and not self.trainer.env.team.sides:
            self._awaits_rewards = False
            if finding := diagnose_zero_sum(line["reward_size"], means_of(sums["figures"])[MEAN_REWARD_SIZE]):
                print(f"Diagnosis: {finding}", flush=True)

    def diagnoses(self, finished: bool) -> list[str]:
        config, team, lines = self.config, self.trainer.env.team, self.folder.metrics
        is_steady = config.task_ramp(0) == config.task_ramp(self.progress.epoch)
        is_steady &= len({fingerprint(line.get("options")) for line in lines}) < 2
        has_one_learner = len(team.sides) - len(team.opponents) < 2
        is_comparable = (
            is_steady and has_one_learner and not (config.constraints or config.partners)
        )  # those may cost return
        findings = [None if config.random else diagnose(lines, finished, is_comparable)]
        if config.constraints and lines:
            findings.append(diagnose_bounds(standing_of(lines[-1], config), self._best.standing))
        return list(filter(None, findings))

    def record_video(self) -> None:
        try:
            if self.config.eval_every and self.config.video_frames and (gif := self.evaluator.film()):
                self.folder.add_video(gif, self.strategy.steps)
        except Exception as error:
            warn(f"TensorBoard gets no recording: {describe_failure('drawing', error)}")

    def _line(self, progress: Progress, sums: Stat, peaks: Peaks) -> Line:
        config, strategy, steering = self.config, self.strategy, self.strategy.job.steering
        clock = Clock(strategy.updates, (strategy.steps - sums["num_steps"]) / config.total_steps)
        scalars, actor = changing_scalars(config, clock, steering), self.trainer.actor
        means = {family: means_of(sums.get(family, {})) for family in ("losses", "figures")}
        for name in (MEAN_REWARD_SIZE, *(COST_SPREAD + name for name in config.constraints)):
            means["figures"].pop(name, None)
        parameters = sum(param.numel() for param in actor.parameters())
        line = {
            "epoch": progress.epoch,
            "env_steps": strategy.steps,
            "updates": strategy.updates,
            "elapsed_s": progress.elapsed_s,
            "steps_per_s": sums["num_steps"] / sums["seconds"],
            **results(sums.get(COMPLETED, {}) | {name: sums.get(name, 0) for name in TRAFFIC}),
            **{name: means["losses"].pop(name, means["figures"].pop(name, None)) for name in SECTIONS["loss"]},
            "grad_norm": sums["grad_norm"] / sums["updates"] if "updates" in sums else None,
            "lrate": scalars["lrate"],
            **{name: means["figures"].pop(name, None) for name in SECTIONS["diagnosis"]},
            **progress.counters,
            "cpu_peak_mb": [round(peak / MEBIBYTE, 1) for peak in peaks[0]],
            "gpu_peak_mb": [round(peak / MEBIBYTE, 1) for peak in peaks[1]],
            "compute": self.trainer.compute,
            "policy": {"parameters": parameters, "rounds": actor.method.rounds},
            "time": time.time(),
        }
        shown = {*sums.get(SCALARS_READ, ()), *config.curriculum, *config.schedule, *steering.scalars}
        means["scalars"] = {name: value for name, value in scalars.items() if name in shown}
        means["random_play"] = dict(self.random_play)
        line |= {family: named for family, named in means.items() if named}
        if "workers" in sums:
            workers = [sums["workers"].get(rank) for rank in range(len(peaks[0]))]
            line["worker_updates"] = [worker["updates"] if worker else 0 for worker in workers]
            line["staleness"] = [worker["unseen"] / worker["updates"] if worker else None for worker in workers]
        return line

    def save(self, training: dict[str, Any]) -> bool:
        """Write a checkpoint, and return whether that worked. A disk that is full for a while must not end the run."""
        self.backlog.finish()
        return self._saver(training)()

    def save_later(self, training: dict[str, Any]) -> None:
        """As `save`, in the background. A large checkpoint, with a replay buffer, is not held that long."""
        if self.config.replay_steps:
            self.save(training)
        else:
            self.backlog.add(self._saver(training))

    def _saver(self, training: dict[str, Any]) -> Callable[[], bool]:
        # A checkpoint that lacks a worker's replay buffer must not push out the one before it, which has it.
        lacks_replay = self.config.replay_steps > 0 and not all(training["workers"] or [None])
        write = partial(checkpoints.save_numbered, self.folder.path, keep=self.config.keep_checkpoints + lacks_replay)
        return partial(self._attempt, write, self._checkpoint(training))

    def save_after_failure(self) -> None:
        """Save the last good parameters, without the workers' states, unless this step has a checkpoint already."""
        self.close()
        path = checkpoints.numbered_path(self.folder.path, self.strategy.steps)
        # A full disk may have kept an epoch's line out, and no checkpoint may be newer than the metrics.
        logged = not self.folder.metrics_lost
        if logged and not path.exists() and not self.strategy.diverged:
            self._saver(self.strategy.master_state())()

    def _checkpoint(self, training: dict[str, Any]) -> Checkpoint:
        actor, weights = self.trainer.actor, snapshot(self.trainer.algorithm.state_dict())
        progress = asdict(self.progress) | {"callbacks": snapshot(self.callbacks.states())}
        progress |= {"given": self.config.typed_names(), "source": list(self.folder.source)}
        progress |= {"scalars": dict(actor.scalars.numbers), "precision": self.trainer.precision}
        progress["wrapper_statistics"] = self.trainer.wrapper_statistics.read()
        return Checkpoint(
            self.config.saved(), actor.team, weights, training, progress, actor.parts.head is not ActionHead
        )

    def _attempt(self, write: Callable[[Checkpoint], None], checkpoint: Checkpoint) -> bool:
        try:
            try:
                write(checkpoint)
            except UnsavableError as error:  # a state that passed the check at the start has changed its form
                warn(f"saving without the workers' and the callbacks' states: {error}")
                checkpoint.training["workers"], checkpoint.progress["callbacks"] = [], {}
                write(checkpoint)
        except OSError as error:
            self.why_unsaved = why_not_written(error)
            warn(f"could not save in {self.folder.path}: {self.why_unsaved}; earlier checkpoints are intact")
            return False
        return True
