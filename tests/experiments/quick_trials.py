"""Forked trials, which spares each the import of torch. Three tests in `test_sweeps.py` use fresh processes."""

import multiprocessing
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import hetnet.runs.fit  # noqa: F401  # once, before any fork
from hetnet.experiments import trial
from hetnet.system.commands import run_command


class ForkedTrial:
    """What a sweep uses of `subprocess.Popen`."""

    def __init__(self, command, stdout, **_):
        self.pipe = os.pipe()
        self.process = multiprocessing.get_context("fork").Process(target=self.run, args=(command[-1], stdout))
        self.process.start()
        self.kill, self.terminate = self.process.kill, self.process.terminate

    def run(self, folder, log):
        os.close(self.pipe[1])
        for source, target in [(self.pipe[0], 0), (log.fileno(), 1), (log.fileno(), 2)]:
            os.dup2(source, target)
        sys.stdout = sys.stderr = os.fdopen(1, "w", buffering=1)
        for name, module in list(sys.modules.items()):  # a fresh process would read the test's own modules anew
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(f"{Path.cwd()}/"):
                del sys.modules[name]
        sys.dont_write_bytecode = True
        run_command(trial.main, [folder])

    def poll(self):
        return self.process.exitcode

    returncode = property(poll)

    def communicate(self):
        self.process.join()
        for end in self.pipe:
            os.close(end)


def fork_trials(monkeypatch):
    monkeypatch.setattr("hetnet.experiments.scheduling.subprocess", SimpleNamespace(Popen=ForkedTrial, PIPE=None))
