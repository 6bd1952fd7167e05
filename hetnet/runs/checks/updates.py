"""Trying one batch and its updates before a run, with no optimizer step."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from hetnet import compiler
from hetnet.algorithms.algorithm import Algorithm
from hetnet.algorithms.updates import Update, total_loss
from hetnet.distributed.flat import FlatParameters
from hetnet.rollouts.collector import Collector
from hetnet.rollouts.rollout import Rollout
from hetnet.runs.assembly import Plugins
from hetnet.runs.checks.blame import Fault, blaming
from hetnet.runs.recording import changes_itself, may_record, python_state, unsaved_state, users_plugins
from hetnet.settings.plugins import warn_of_uncalled
from hetnet.settings.schedules import require_schedule_is_read
from hetnet.storage.board import SECTIONS
from hetnet.system.randomness import python_generators
from hetnet_envs.interface import TeamEnv

STEPS_AHEAD = 1000  # calls of `after_step` that are tried, for a count that acts only now and then


def check_updates(algorithm: Algorithm, plugins: Plugins, env: TeamEnv) -> None:
    config, has_users_code = algorithm.settings, bool(users_plugins(algorithm))
    if not (has_users_code or config.schedule):
        return
    for kind in dict.fromkeys(map(type, users_plugins(algorithm))):
        warn_of_uncalled(kind)
    collector = Collector(env, algorithm.actor, algorithm.reward_terms, torch.device("cpu"), config)
    collector.reset(0)
    algorithm.reset(env.num_envs)
    with blaming(config, plugins, "fails"):
        _set_scalars(algorithm, 0.25)
        rollout = _collect(collector, algorithm)
        for update in _updates(algorithm, _prepare(algorithm, rollout), rollout):
            _require_gradients(update)
            _differentiate(algorithm, update)
        _check_after_step(algorithm, _collect(collector, algorithm))
    require_schedule_is_read(config, algorithm.scalars.read)
    if has_users_code and may_record(algorithm):
        with blaming(config, plugins, "is recordable, but fails when recorded"):
            _check_recording(algorithm, collector)


def _set_scalars(algorithm: Algorithm, value: float) -> None:
    """Set every scalar to `value`, since a weight of 0 would hide what it multiplies."""
    algorithm.scalars.update(dict.fromkeys([*algorithm.scalars.numbers, *algorithm.scalars.read], value))
    before = unsaved_state(algorithm.actor)
    algorithm.before_rollout()
    for path in unsaved_state(algorithm.actor).changed_since(before):
        raise Fault(
            f"changes {path} in before_rollout, which a saved policy would lack; use a named scalar or a buffer"
        )


def _collect(collector: Collector, algorithm: Algorithm) -> Rollout:
    with torch.set_grad_enabled(algorithm.keeps_graph):
        return collector.collect_rollout(algorithm.settings.rollout_steps)[0]


def _prepare(algorithm: Algorithm, rollout: Rollout) -> Any:
    with torch.set_grad_enabled(algorithm.keeps_graph):
        batch = algorithm.prepare(rollout)
    return algorithm.standardize(batch, algorithm.statistics(batch))


def _differentiate(algorithm: Algorithm, update: Update | None) -> None:
    algorithm.zero_grad()
    if update and update.steps and update.losses:
        total_loss(update)[0].backward()


def _updates(algorithm: Algorithm, batch: Any, rollout: Rollout) -> Iterator[Update]:
    """Yield the algorithm's updates, then the reward terms', and check their type and number."""
    count, declared = 0, algorithm.updates_per_batch
    for update in algorithm.updates(batch):
        count += 1
        if not isinstance(update, Update):
            raise Fault(f"gave a {type(update).__name__}, but must give a hetnet.Update")
        if count > declared:
            break
        yield update
    if count != declared:
        raise Fault(
            f"yields {'more' if count > declared else 'fewer'} updates than its updates_per_batch, which is {declared}"
        )
    if losses := algorithm.reward_terms.losses(rollout):
        if taken := losses.keys() & {*SECTIONS["loss"], *SECTIONS["diagnosis"]}:
            raise Fault(f"uses the name {min(taken)}, which belongs to the algorithm; choose another")
        yield Update(losses, rollout.active)


def _require_gradients(update: Update) -> None:
    losses = {name: torch.as_tensor(loss) for name, loss in update.losses.items()}
    if losses and not any(loss.requires_grad for loss in losses.values()):
        raise Fault(
            f"gave losses with no gradient ({', '.join(losses)}); do not detach them, and in an algorithm set "
            "keeps_graph = True, or call actor.replay"
        )
    for name, loss in losses.items():
        if not loss.requires_grad and loss.any():
            raise Fault(
                f"gave the loss {name} with no gradient, so it would train nothing; do not detach it, or move it to "
                "figures, which are only logged"
            )


def _check_after_step(algorithm: Algorithm, rollout: Rollout) -> None:
    """Only the master calls it, so it may keep a count for itself, but nothing that the workers' losses read."""

    def losses() -> list[float]:
        torch.manual_seed(0)
        update = next(algorithm.updates(batch))
        return total_loss(update)[1].sums.tolist() if update.steps else []

    batch, parameters = _prepare(algorithm, rollout), FlatParameters(list(algorithm.parameters()))
    first, weights, before = losses(), parameters.read(), python_state(algorithm, contents=True)
    algorithm.after_step()
    if algorithm.settings.nprocesses > 1 and (changed := python_state(algorithm, contents=True).changed_since(before)):
        for _ in range(STEPS_AHEAD):
            algorithm.after_step()
        parameters.write(weights)
        if losses() != first:
            raise Fault(
                f"changes {changed[0]} in after_step, which the other workers would not see; use a named scalar"
            )


def _check_recording(algorithm: Algorithm, collector: Collector) -> None:
    """Recorded twice, with other scalars, the classes must give one program and leave their own state as it was."""
    listings, before = [], python_state(algorithm)
    for value in (0.25, 0.75):
        _set_scalars(algorithm, value)
        listings.append(_record(algorithm, _collect(collector, algorithm)))
        algorithm.after_step()
        if changed := python_state(algorithm).changed_since(before):
            raise Fault(changes_itself(changed[0]))
    if listings[0] != listings[1]:
        raise Fault(
            "is recordable, but two recordings differ, so it reads a number that changes, and a program would keep its "
            "first value; take it from named scalars, or set recordable = False"
        )


def _record(algorithm: Algorithm, rollout: Rollout) -> list[list[str]]:
    """Record every part of a batch but the environment's steps, and return the programs' listings."""
    programs, generators = compiler.Programs(), python_generators()
    with torch.no_grad():
        programs.run("act", lambda: algorithm.actor.act(*rollout.after[:2]))
        programs.run("rewards", lambda: algorithm.reward_terms(rollout))
    updates = _updates(algorithm, programs.run("prepare", partial(_prepare, algorithm, rollout)), rollout)
    count, period = algorithm.updates_per_batch, algorithm.update_period or algorithm.updates_per_batch
    for index in range(count + 1):
        programs.run(index, lambda: _differentiate(algorithm, next(updates, None)))
    listings = {key: recorded.program.listing() for key, recorded in programs.items()}
    if any(listings[index] != listings[index % period] for index in range(count)):
        raise Fault(f"is recordable, but its updates differ, though update_period is {period}; set that to None")
    if generators != python_generators():
        raise Fault("is recordable, but draws from random or numpy.random, which a program would not repeat; use torch")
    return list(listings.values())
