"""Finding finished runs, and grouping them by task and by method so that only seeds are ever pooled."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hetnet.experiments.grid import describe_settings
from hetnet.experiments.outcomes import LOG, OUTCOME, is_trial, read_outcome
from hetnet.settings.config import Config, Settings
from hetnet.settings.defaults import tuned_names
from hetnet.settings.groups import OPERATIONAL
from hetnet.settings.plugins import KINDS
from hetnet.storage.experiment import Experiment, Source, fingerprint
from hetnet.storage.folder import CONFIG, METRICS, Line, latest_with_episodes, read_metrics, read_settings
from hetnet.storage.metrics import flat_metrics, under
from hetnet.storage.provenance import read_source
from hetnet.system.errors import BadInputError
from hetnet_envs.tasks import TASK_OPTIONS

LeftOut = dict[Path, str]  # the reason for each folder


class FinishedRun(NamedTuple):
    folder: Path
    config: Config
    lines: list[Line]
    metrics: dict[str, Any]
    evaluated: bool  # if not, the metrics are those of its last training epoch
    experiment: Experiment
    options: Settings  # the reset options behind its metrics
    label: str | None = None  # the user's, in a sweep
    tuning: Settings | None = None  # a search's `trials` and `steps_each`, and the names in its `best`


class Group(NamedTuple):
    """Runs that differ only in their seeds."""

    label: str
    runs: list[FinishedRun]

    def values(self, metric: str) -> list[float]:
        return [run.metrics[metric] for run in self.runs if run.metrics.get(metric) is not None]


class Comparison(NamedTuple):
    """The methods that were run on one task with one set of options."""

    task: str
    groups: list[Group]

    def baselines(self) -> list[Group]:
        """A row for each `baseline`, with its metrics on the runs' episodes. Runs of one seed share those."""
        runs = [run for group in self.groups for run in group.runs if "baseline/episodes" in run.metrics]
        theirs = [run._replace(metrics=under("baseline/", run.metrics)) for run in runs]
        parts = _partition(theirs, lambda run: run.config.baseline)
        return [Group(f"baseline {part[0].config.baseline}", _one_for_each_seed(part)) for part in parts]


def headline_metric(env_name: str, evaluations: Sequence[Mapping[str, Any]]) -> str:
    """The task's own, or else the success rate where there is one, or else the return."""
    if env_name in TASK_OPTIONS and (declared := TASK_OPTIONS[env_name].headline):
        return declared
    return "agent_return" if any(result.get("success_rate") is None for result in evaluations) else "success_rate"


def find_runs(sources: Iterable[str | Path]) -> tuple[list[FinishedRun], LeftOut]:
    folders: dict[Path, Path] = {}
    for source in map(Path, sources):
        found = {path.parent for path in source.rglob(METRICS) if path.with_name(CONFIG).exists()}
        found |= {path.parent for path in source.rglob(OUTCOME) if path.with_name(LOG).exists()}  # it may have failed
        if not found:
            raise BadInputError(f"{source} is not a run folder, and holds none")
        found = {folder for folder in found if folder == source or "point" not in read_outcome(folder)}  # not tuning
        folders |= {folder.resolve(): folder for folder in sorted(found)}
    read = {folder: _read(folder) for folder in folders.values()}
    runs = [run for run in read.values() if isinstance(run, FinishedRun)]
    if not runs:
        raise BadInputError("none of these runs has finished")
    left_out = {folder: reason for folder, reason in read.items() if isinstance(reason, str)}
    left_out |= dict.fromkeys(_superseded(runs), "has the best settings of a search before it was extended")
    return [run for run in runs if run.folder not in left_out], left_out


def _superseded(runs: Sequence[FinishedRun]) -> list[Path]:
    """The final runs of a search that has since been extended, and may have found other settings."""
    tunings = {run.folder: run.tuning for run in runs if run.tuning and run.tuning.get("search")}
    by_length = sorted(tunings, key=lambda folder: tunings[folder]["trials"])
    longest = {(folder.parent, tunings[folder]["search"]): tunings[folder]["trials"] for folder in by_length}
    return sorted(path for path, tuning in tunings.items() if tuning["trials"] < longest[path.parent, tuning["search"]])


def _read(folder: Path) -> FinishedRun | str:
    """The run, or the reason to leave it out."""
    lines, outcome = read_metrics(folder), read_outcome(folder)
    unfinished = f"has failed ({outcome['cause']})" if outcome.get("cause") else "has not finished"
    if outcome.get("replaced"):
        return "was run again, with other code, defaults or measures"
    if not (folder / CONFIG).exists():
        return unfinished
    try:
        config = Config(**read_settings(folder))
    except BadInputError as error:
        raise BadInputError(f"in {folder}: {error}") from None
    extended = lines and lines[-1]["env_steps"] > outcome.get("env_steps", 0)  # resumed by hand after its sweep
    evaluation = None if extended else outcome.get("evaluation")
    ended = lines and (lines[-1]["env_steps"] >= config.total_steps or lines[-1].get("stopped_early"))
    if not (evaluation or ended):
        return unfinished
    evaluation = evaluation or lines[-1].get("eval")
    metrics = flat_metrics(evaluation or latest_with_episodes(lines))
    # A method's own metrics are taken in training alone.
    metrics |= flat_metrics(
        {family: line[family] for line in lines[-1:] for family in ("figures", "losses") if family in line}
    )
    source = read_source(folder)
    options = config.evaluation_options(_set_by_callbacks(folder, config, lines, is_earlier_format=source is None))
    described = Experiment.of(config, source or Source(), options), options, outcome.get("label"), outcome.get("tuning")
    return FinishedRun(folder, config, lines, metrics, bool(evaluation), *described)


def _set_by_callbacks(folder: Path, config: Config, lines: list[Line], is_earlier_format: bool) -> Settings:
    if config.callbacks and is_earlier_format:  # its metrics do not record the options
        from hetnet.storage.checkpoints import find_checkpoint  # late, since it loads torch

        with suppress(BadInputError):
            return find_checkpoint(folder).options
    return dict(lines[-1].get("options", {})) if config.callbacks and lines else {}


def _partition(runs: Sequence[FinishedRun], key: Callable[[FinishedRun], object]) -> list[list[FinishedRun]]:
    parts: dict[str, list[FinishedRun]] = {}
    for run in runs:
        parts.setdefault(fingerprint(key(run)), []).append(run)
    return list(parts.values())


def compare(runs: Sequence[FinishedRun]) -> tuple[list[Comparison], LeftOut]:
    comparisons = []
    tasks = _partition(runs, lambda run: run.experiment.task)
    titles = [_title(members[0]) for members in tasks]
    kinds = {(run.config.algo, run.config.use_binary) for run in runs}
    for title, members in zip(titles, tasks, strict=True):
        config, source = members[0].config, members[0].experiment.task["source"]
        task = title if titles.count(title) == 1 else f"{title}, source {source[:6] or 'unknown'}"
        reductions = {pair for run in members for pair in run.config.reductions.items()}
        if len(reductions) > len(dict(reductions)):
            listing = ", ".join(sorted(map("=".join, reductions)))
            raise BadInputError(f"the runs on {task} reduce a metric in unlike ways ({listing}); report them apart")
        method = partial(_method, more=_varied_on_purpose(members))
        rows = _partition(members, method)
        labels = _labels(rows, [method(seeds[0]) for seeds in rows], config.env_name, kinds)
        groups = list(map(Group, labels, map(_one_for_each_seed, rows)))
        comparisons.append(Comparison(task, sorted(groups, key=lambda group: _order(group.runs[0].config))))
    kept = {run.folder for comparison in comparisons for group in comparison.groups for run in group.runs}
    repeats = [run for run in runs if run.folder not in kept]
    return comparisons, {run.folder: f"repeats the seed {run.config.seed} of a like run" for run in repeats}


def _title(run: FinishedRun) -> str:
    config = run.config
    parts = [f"{config.env_name} ({describe_settings(config.env_args)})" if config.env_args else config.env_name]
    if config.sides:
        players = {side: f" ({player})" for side, player in config.fixed_opponents.items()}
        parts.append(" against ".join(side + players.get(side, "") for side in config.sides))
    if run.options:
        parts.append(f"evaluated at {describe_settings(run.options)}")
    return ", ".join(parts)


def _varied_on_purpose(runs: Sequence[FinishedRun]) -> set[str]:
    """Settings that a report normally ignores, but which are the only difference between two runs of one seed.

    Outside a sweep, another number of workers or another device is only a repeat.
    """
    varied = set()
    for alike in _partition(runs, partial(_method, more={"seed"})):
        names = {*OPERATIONAL, "eval_episodes", "batch_size", "num_epochs"}
        names -= {"run_dir", "resume", "trust_code", "closing_seconds"}
        names -= set() if all(is_trial(run.folder) for run in alike) else {"nprocesses", "device"}
        varied |= {name for name in names if len({repr(getattr(run.config, name)) for run in alike}) > 1}
    return varied


def _method(run: FinishedRun, more: set[str]) -> Settings:
    return run.experiment.method() | run.config.model_dump(include=more)


def _order(config: Config) -> tuple[Any, ...]:
    built_in = [*KINDS["model"].built_in, config.model]
    return built_in.index(config.model), config.model, config.use_binary, config.msg_dim


def _labels(
    rows: list[list[FinishedRun]], every: list[Settings], env_name: str, kinds: set[tuple[str, bool]]
) -> list[str]:
    """Each row's own label, or else its distinguishing settings. Tuned ones are shown only if labels would clash.

    Labels join rows across tasks, so they also tell apart the `kinds` of algorithm and message that any task has.
    """
    tuned = {name.partition(".")[0] for runs in rows for name in (runs[0].tuning or {}).get("best", ())}
    untuned = [row | {name: every[0][name] for name in tuned - {"model"} if name in row} for row in every]
    absent = kinds - {(row["algo"], row["use_binary"]) for row in every}
    beside = untuned + [untuned[0] | {"algo": algo, "use_binary": use_binary} for algo, use_binary in absent]
    given = [next((run.label for run in runs if run.label), None) for runs in rows]
    short = [label or _label(settings, beside, env_name) for label, settings in zip(given, untuned, strict=True)]
    return [
        brief if short.count(brief) == 1 else (f"{label}: " if label else "") + _label(settings, every, env_name)
        for brief, label, settings in zip(short, given, every, strict=True)
    ]


def _label(settings: Settings, every: list[Settings], env_name: str) -> str:
    """The model, and the settings that set this group apart."""
    apart = {
        name: value
        for name, value in settings.items()
        if name != "model" and (name != "nprocesses" or value) and any(other[name] != value for other in every)
    }
    if "source" in apart:  # the hash is shown only where classes of the same name differ in their code
        plugins = (*KINDS, "callbacks", "load")
        named = [other for other in every if all(other[name] == settings[name] for name in plugins)]
        apart["source"] = settings["source"][:6] or "unknown"
        if all(other["source"] == settings["source"] for other in named):
            del apart["source"]
    if "algo" in apart:  # leave out the algorithm's own defaults
        usual = Config(env_name=env_name, algo=settings["algo"])
        alike = [other for other in every if other["algo"] == settings["algo"]]
        tuned = {name for other in every for name in tuned_names(other["algo"])}
        for name in tuned.intersection(apart):
            if all(other[name] == getattr(usual, name) for other in alike):
                del apart[name]
    if settings["age_input"] == bool(settings["comm_delay"] or settings["comm_max_age"]):  # that is its default
        apart.pop("age_input", None)
    # Beside binary messages, real-valued ones are the plain case.
    if not settings["use_binary"]:
        real = [other for other in every if not other["use_binary"]]
        apart.pop("use_binary", None)
        if all(other["msg_dim"] == settings["msg_dim"] for other in real):
            apart.pop("msg_dim", None)
    return f"{settings['model']} ({describe_settings(apart)})" if apart else str(settings["model"])


def _one_for_each_seed(runs: list[FinishedRun]) -> list[FinishedRun]:
    return [repeats[0] for repeats in _partition(runs, lambda run: run.config.seed)]
