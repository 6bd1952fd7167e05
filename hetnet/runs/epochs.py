"""The loop of epochs, and saving on every way out of it."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from hetnet.distributed.strategies.strategy import Strategy
from hetnet.runs.announcing import Announcer
from hetnet.runs.logger import EpochLogger, Progress
from hetnet.runs.stopping import StopRequest
from hetnet.storage.checkpoints import numbered_checkpoints
from hetnet.system import watchdog
from hetnet.system.errors import TrainingError, UnsavedError


def lead(logger: EpochLogger, stop: StopRequest, announcer: Announcer) -> None:
    """Train on rank 0, which also logs, calls the callbacks and shows progress, and saves if training fails."""
    strategy = logger.strategy
    announcer.start(strategy, logger.random_play)
    logger.callbacks.start(logger.progress.callbacks)
    try:
        with logger.display, closing(logger), _saving_on_failure(logger.save_after_failure):
            train_epochs(strategy, logger.progress, stop, logger)
    except Exception:
        if numbered_checkpoints(logger.folder.path):
            announcer.resume()
        raise
    logger.callbacks.end()
    finished = strategy.steps >= strategy.config.total_steps
    is_over = finished or logger.callbacks.stop_wanted
    if is_over and not (stop.signal or logger.evaluator.failed):
        logger.record_video()
    announcer.end(logger.folder.metrics, finished, strategy.steps, logger.diagnoses(finished))
    if is_over and logger.evaluator.failed:
        raise TrainingError("the run is trained and saved, but its closing evaluation failed; see the warning above")


@contextmanager
def _saving_on_failure(save: Callable[[], None]) -> Iterator[None]:
    watchdog.last_words.append(save)
    try:
        yield
    except KeyboardInterrupt:  # a second Ctrl-C exits at once
        raise
    except BaseException as error:
        save()
        if isinstance(error, watchdog.Stalled):
            raise TrainingError(str(error)) from None
        raise
    finally:
        watchdog.last_words.remove(save)


def train_epochs(strategy: Strategy, progress: Progress, stop: StopRequest, logger: EpochLogger | None = None) -> None:
    def should_stop() -> bool:
        if logger:
            logger.display.show_steps(strategy.steps)
        return stop.wanted()

    config = strategy.config
    began = time.monotonic() - progress.elapsed_s
    over = strategy.steps >= config.total_steps
    while not over:
        in_epoch = config.epoch_size - math.floor(progress.unfinished.get("batches", 0))
        batches = max(1, min(in_epoch, math.ceil((config.total_steps - strategy.steps) / config.batch_steps)))
        call_began = time.monotonic()
        result = strategy.train(progress.epoch, batches, should_stop)
        progress.add(result, strategy.take_incidents(), time.monotonic() - call_began)
        progress.elapsed_s = time.monotonic() - began
        finished = strategy.steps >= config.total_steps
        out_of_time = result.stopped and stop.out_of_time()
        if finished or progress.unfinished["batches"] >= config.epoch_size:
            peaks = strategy.take_peaks()
            if logger:
                logger.record(peaks, out_of_time)
            else:
                progress.finish_epoch()
        elif result.stopped:
            peaks = strategy.take_peaks()  # on every machine, or on none
            if logger and out_of_time and progress.unfinished["num_steps"]:
                logger.record_unfinished(peaks)
        # A signal may have come during an evaluation. If the time has run out in one, the next batch is the last.
        called_off = bool(stop.signal or (logger and logger.callbacks.stop_wanted))
        over = finished or result.stopped or any(strategy.job.machines.gather(called_off))
        if over or (config.save_every and progress.epoch % config.save_every == 0):
            state = strategy.state_dict()
            if logger and over and not logger.save(state):
                folder = logger.folder.path
                raise UnsavedError(f"the last checkpoint could not be written in {folder}: {logger.why_unsaved}")
            # While gradients are not finite, a save would only push a good checkpoint out.
            if logger and not (over or strategy.diverged):
                logger.save_later(state)
