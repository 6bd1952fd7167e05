"""The loop of epochs, and saving on every way out of it."""

import math
import time
from contextlib import ExitStack, closing

from hetnet.distributed.strategies.strategy import Strategy
from hetnet.runs.logger import EpochLogger, Progress
from hetnet.runs.stopping import StopRequest
from hetnet.runs.terminal import Display
from hetnet.system import watchdog
from hetnet.system.errors import TrainingError, UnsavedError


def train_and_record(strategy: Strategy, logger: EpochLogger, stop: StopRequest) -> None:
    """Train on rank 0, which also logs and shows progress, and saves if training fails."""
    with ExitStack() as stack:
        save = logger.save_after_failure
        watchdog.last_words.append(save)
        stack.callback(watchdog.last_words.remove, save)
        display = stack.enter_context(closing(Display(strategy.config.total_steps, strategy.steps)))

        try:
            train_epochs(strategy, logger.progress, stop, logger, display)
        except KeyboardInterrupt:  # a second Ctrl-C exits at once
            raise
        except BaseException as error:
            save()
            if isinstance(error, watchdog.Stalled):
                raise TrainingError(str(error)) from None
            raise


def train_epochs(
    strategy: Strategy,
    progress: Progress,
    stop: StopRequest,
    logger: EpochLogger | None = None,
    display: Display | None = None,
) -> None:
    def should_stop() -> bool:
        if display:
            display.show_steps(strategy.steps)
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
            if logger and display:
                display.show_epoch(logger.record(peaks, out_of_time))
            else:
                progress.finish_epoch()
        elif result.stopped:
            peaks = strategy.take_peaks()  # on every machine, or on none
            if logger and display and out_of_time and progress.unfinished["num_steps"]:
                display.show_epoch(logger.record_unfinished(peaks))
        # A signal may have come during an evaluation. If the time has run out in one, the next batch is the last.
        called_off = bool(stop.signal or (logger and logger.callbacks.stop_wanted))
        over = finished or result.stopped or any(strategy.job.machines.gather(called_off))
        if over or (config.save_every and progress.epoch % config.save_every == 0):
            state = strategy.state_dict()
            # While gradients are not finite, a save would only push a good checkpoint out.
            if logger and (over or not strategy.diverged) and not logger.save(state) and over:
                folder = logger.folder.path
                raise UnsavedError(f"the last checkpoint could not be written in {folder}: {logger.why_unsaved}")
