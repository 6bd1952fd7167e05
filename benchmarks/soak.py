"""Inject faults at random moments of two runs; then check what is left.

    python benchmarks/soak.py [--faults 1000]

The first run is on a built-in task, and gets the faults after which the docs promise the same weights bit for bit. The
second is on an outside simulator, and also gets those that cost a batch or an evaluation.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil
import torch

from hetnet.storage.checkpoints import checkpoint_folder, find_checkpoint, numbered_checkpoints
from hetnet.storage.folder import read_metrics

# Each fault with its weight in the draw. Those that end a launch are rare, since a launch takes seconds.
HARMLESS = {"fork server killed": 1, "job suspended": 30, "output lost": 1, "no room for a checkpoint": 30}
ENDING = {"SIGINT": 1, "SIGTERM": 1, "SIGHUP": 1, "SIGUSR1": 1, "master killed": 1, "master killed while saving": 1}
ENDING |= {"disk full": 1, "checkpoint damaged": 1, "stray copy": 1}
COSTLY = {"worker killed": 60, "worker frozen": 4, "simulator raises": 30, "simulator exits": 30, "simulator hangs": 4}
COSTLY |= {"evaluation raises": 30, "evaluation exits": 30, "evaluation hangs in close": 4}
COSTLY |= {"SIGTERM during a replacement": 1, "only the best left": 1}
FLAGS = "--run_dir run --resume auto --nprocesses 3 --num_envs 6 --rollout_steps 4 --hid_size 8 --epoch_size 2"
FLAGS += " --minibatches 1 --save_every 1 --lr_schedule constant --max_restarts 100000 --eval_episodes 1"
EXACT = "--max_steps 6 --eval_every 5"
ROUGH = "--env_name soak_run:Simulator --eval_every 1 --entr_final 0.01"
MARK = "SOAK_FOLDER"


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 200
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(0.01)


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise RuntimeError(otherwise)


class FaultedRun:
    """One run, through all its launches."""

    def __init__(self, folder: Path, flags: str, rng: random.Random) -> None:
        self.folder, self.flags, self.rng = folder.absolute(), flags, rng
        self.run, self.orders = self.folder / "run", self.folder / "orders"
        self.orders.mkdir(parents=True)
        self.master: subprocess.Popen[bytes] | None = None

    def launch(self, total_steps: int = 10**9) -> None:
        here = Path(__file__).parent
        command = [sys.executable, here / "soak_run.py", "train", *f"{self.flags} --total_steps {total_steps}".split()]
        self.reading = threading.Event()
        self.reading.set()
        self.spent: set[str] = set()  # the faults that a launch can have only once
        self.master = subprocess.Popen(
            command,
            cwd=self.folder,
            env=os.environ | {MARK: str(self.folder), "PYTHONPATH": os.pathsep.join([str(here), *sys.path])},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        threading.Thread(target=self._log, args=(self.master.stdout, self.reading), daemon=True).start()

    def _log(self, output, reading: threading.Event) -> None:
        with output, (self.folder / "log").open("ab") as log:
            while reading.is_set() and (line := output.readline()):
                if not line.startswith((b"epoch", b"a new episode")):
                    log.write(line)

    def family(self) -> list[psutil.Process]:
        members = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(MARK) == str(self.folder):
                    members.append(process)
        return members

    def servers_and_workers(self) -> tuple[list[psutil.Process], list[psutil.Process]]:
        """The fork server, if it lives, and the workers. Only workers have the shared memory."""
        servers, workers = [], []
        for process in self.family():
            with contextlib.suppress(psutil.Error, OSError):
                if "forkserver" in " ".join(process.cmdline()):
                    trains = "memfd:hetnet" in Path(f"/proc/{process.pid}/maps").read_text()
                    (workers if trains else servers).append(process)
        child_pids = {child.pid for child in self.children()}
        return [process for process in servers if process.pid in child_pids], workers

    def children(self) -> list[psutil.Process]:
        return psutil.Process(self.master.pid).children()

    def await_checkpoints(self, count: int = 2) -> None:
        """Wait for `count` new checkpoints. Two by default, since the first may have been begun before the fault."""
        for _ in range(count):
            before = numbered_checkpoints(self.run)[:1]
            wait_until(
                lambda old=before: numbered_checkpoints(self.run)[:1] > old or self.master.poll() is not None,
                "the run makes no progress",
            )
            require(self.master.poll() is None, f"the run ended, with status {self.master.returncode}")

    def order(self, fault: str) -> None:
        (self.orders / fault).touch()
        wait_until(lambda: not (self.orders / fault).exists(), f"{fault} never happened")

    def signal_all(self, number: int) -> None:
        """As Slurm does, but the master first."""
        others = [process for process in self.family() if process.pid != self.master.pid]
        for process in [psutil.Process(self.master.pid), *others]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def ended(self, status: int) -> None:
        found, self.master = self.master.wait(200), None
        require(found == status, f"the status is {found}, not {status}")
        wait_until(lambda: not self.family(), "processes outlive their master")
        saved, lines = find_checkpoint(self.run).progress["epoch"], len(read_metrics(self.run))
        # A kill may cost the epoch under way, and one more if its save had failed.
        require(lines - saved in ((0,) if status in (0, 129, 130, 138, 143) else (0, 1, 2)), "work is lost")

    def inject(self, fault: str) -> None:
        if self.master and fault in self.spent:
            self._end("SIGTERM")
        if self.master is None:
            self.launch()
            self.await_checkpoints(3)
        time.sleep(self.rng.random() / 20)
        if fault in ENDING or fault in ("SIGTERM during a replacement", "only the best left"):
            self._end(fault)
            return
        if fault.startswith("worker"):
            worker = self.rng.choice(self.servers_and_workers()[1])
            worker.send_signal(signal.SIGKILL if "killed" in fault else signal.SIGSTOP)
        elif fault == "fork server killed":
            self.servers_and_workers()[0][0].kill()
        elif fault == "job suspended":
            self.signal_all(signal.SIGSTOP)
            time.sleep(self.rng.random() / 10)
            self.signal_all(signal.SIGCONT)
        elif fault == "output lost":
            self.reading.clear()
        else:
            self.order(fault)
        if fault in ("fork server killed", "output lost"):
            self.spent.add(fault)
        self.await_checkpoints()

    def _end(self, fault: str) -> None:
        if fault == "disk full":
            (self.orders / fault).touch()
            wait_until(lambda: self.master.poll() is not None or (self.orders / fault).touch(), "it goes on")
            (self.orders / fault).unlink(missing_ok=True)
            self.ended(1)
        elif fault.startswith("master killed"):
            if "saving" in fault:
                self.order(fault)
            self.master.kill()
            self.ended(-signal.SIGKILL)
        else:
            if "replacement" in fault:
                self.servers_and_workers()[1][0].kill()
                self.order("slow restart")
            number = getattr(signal, fault.split()[0], signal.SIGTERM)
            self.signal_all(number)
            self.ended(128 + number)
        newest, *older = numbered_checkpoints(self.run)
        if fault == "checkpoint damaged":
            newest.write_bytes(newest.read_bytes()[:1000])
        if fault == "stray copy":
            shutil.copy(older[-1], checkpoint_folder(self.run) / "step_64.pt")
        for path in [newest, *older] if fault == "only the best left" else []:
            path.unlink()

    def finish(self, total_steps: int | None = None) -> int:
        if self.master:
            self._end("SIGTERM")
        total_steps = total_steps or read_metrics(self.run)[-1]["env_steps"] + 480
        self.launch(total_steps)
        self.ended(0)
        epochs = [line["epoch"] for line in read_metrics(self.run)]
        require(epochs == list(range(1, len(epochs) + 1)), "metrics.jsonl has a gap or a repeated line")
        return total_steps


def soak(folder: Path, exact: bool, faults: Sequence[str], worker_timeout: float = 300) -> Counter[str]:
    """Raises if the run is lost, a status is wrong, anything is left behind, or an exact run differs."""
    flags, shared_memory = f"{FLAGS} {EXACT if exact else ROUGH}", set(Path("/dev/shm").glob("torch*"))
    faulted = FaultedRun(folder, f"{flags} --worker_timeout {worker_timeout}", random.Random(0))
    try:
        for index, fault in enumerate(faults):
            print(index, fault, file=sys.stderr)
            faulted.inject(fault)
        total_steps = faulted.finish()
    finally:
        if faulted.master:
            faulted.master.kill()
    require(set(Path("/dev/shm").glob("torch*")) <= shared_memory, "shared memory is left")
    if exact:
        unbroken = FaultedRun(folder / "unbroken", f"{flags} --save_every 0", random.Random(0))
        unbroken.finish(total_steps)
        weights = [find_checkpoint(subject.run).weights for subject in (faulted, unbroken)]
        torch.testing.assert_close(*weights, atol=0, rtol=0)
        losses = [[line["policy_loss"] for line in read_metrics(subject.run)] for subject in (faulted, unbroken)]
        require(losses[0] == losses[1], "the metrics differ from an unbroken run's")
    return Counter(faults)


def draw(weights: dict[str, int], count: int) -> list[str]:
    """`count` faults in random order, drawn by their weights, with each kind at least once."""
    rng = random.Random(0)
    faults = [*weights, *rng.choices(list(weights), list(weights.values()), k=max(0, count - len(weights)))]
    return rng.sample(faults, len(faults))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    total = parser.parse_args().faults
    for exact, kinds, share in ((True, HARMLESS | ENDING, 0.2), (False, HARMLESS | ENDING | COSTLY, 0.8)):
        folder = Path(tempfile.mkdtemp())  # kept if the soak fails
        print(f"in {folder}", file=sys.stderr)
        print(json.dumps(soak(folder, exact, draw(kinds, round(share * total)), 300 if exact else 3)), flush=True)
        shutil.rmtree(folder)
