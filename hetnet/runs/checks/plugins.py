"""Trying a user's networks on made-up observations, for faults that would otherwise spoil a run late or in silence."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from hetnet.algorithms.algorithm import Algorithm
from hetnet.layers.by_class import join
from hetnet.networks.actor import Actor, Decision, Inputs
from hetnet.networks.critics.critic import Critic
from hetnet.networks.encoders import Encoder
from hetnet.runs.assembly import Plugins
from hetnet.runs.checks.blame import Fault, blaming
from hetnet.settings.plugins import users_own
from hetnet.storage.board import SECTIONS
from hetnet_envs.interface import Observation
from hetnet_envs.spaces import Space
from hetnet_envs.support.records import concatenate, map_tensors
from hetnet_envs.team import Team

STEPS, ENVS = 3, 5  # different sizes, so that swapped axes show
SCORES_DIFFER = "so scoring an action again gives another probability"


def check_networks(algorithm: Algorithm, plugins: Plugins, real: Observation) -> None:
    """On made-up observations, with the optional fields that the `real` one has."""
    config, chosen = algorithm.settings, users_own(algorithm.settings)
    if not {"model", "encoder", "critic"} & {*chosen}:
        return
    recomputes = not algorithm.keeps_graph
    steps, others = (_made_up(algorithm.actor.team, real, seed) for seed in (0, 1))
    with _scrambled(algorithm):
        if "encoder" in chosen:
            with blaming(config, plugins, "fails", plugins.encoder):
                for embedding, *flat in zip(algorithm.actor.encoders, steps.features, others.features, strict=True):
                    _check_encoder(embedding.encoder, flat[0], flat[1], recomputes)
        if "model" in chosen:
            with blaming(config, plugins, "fails", plugins.model):
                check_method(algorithm.actor, steps, others, recomputes)
        if "critic" in chosen:
            with blaming(config, plugins, "fails", plugins.critic):
                for critic in algorithm.modules():
                    if isinstance(critic, plugins.critic):
                        _check_critic(critic, *(_with_neighbors(algorithm.actor, seen) for seen in (steps, others)))


def _check_encoder(encoder: Encoder, flat: Tensor, other: Tensor, recomputes: bool) -> None:
    encoded, needed = _seeded(lambda: encoder(flat)), [*flat.shape[:-1], encoder.output_size]
    if list(encoded.shape) != needed:
        raise Fault(
            f"returned the shape {list(encoded.shape)}, but must return {needed}, which ends in its output_size"
        )
    if recomputes and _differ(encoded, encoder(flat)):
        raise Fault(f"draws noise that is not saved, such as dropout, or keeps running statistics, {SCORES_DIFFER}")
    mixed = other.clone()
    mixed[-1, -1, -1] = flat[-1, -1, -1]
    if _differ(encoded[-1, -1, -1], _seeded(lambda: encoder(mixed))[-1, -1, -1]):
        raise Fault("mixes agents, environments or steps: one's features changed with others; use the last axis only")


def check_method(actor: Actor, steps: Observation, others: Observation, recomputes: bool) -> None:
    decisions = _act(actor, steps)
    inputs, outputs = concatenate([(decision.inputs, decision.outputs) for decision in decisions])
    if taken := {*outputs.extras.losses, *outputs.extras.figures}.intersection(SECTIONS["loss"]):
        raise Fault(f"uses the name {min(taken)}, which belongs to the algorithm; choose another")

    def recompute(changed: Inputs) -> Tensor:
        return join(actor.replay(changed, actor.initial_memory(ENVS).hidden).features)

    first = _seeded(lambda: recompute(inputs))
    noisy = _differ(first, recompute(inputs))
    if noisy and recomputes:
        raise Fault(f"draws noise that is not saved, {SCORES_DIFFER}; take it from context.noise, and use no dropout")

    in_first_env = [
        torch.cat([other[:, :1], flat[:, 1:]], 1) for flat, other in zip(steps.features, others.features, strict=True)
    ]
    if _differ(first[:, 1:], _seeded(lambda: recompute(_with_features(inputs, in_first_env)))[:, 1:]):
        raise Fault("mixes environments: one's features changed with another's; apply layers to the last axis only")
    if not noisy and _differ(first, join(outputs.features)):
        raise Fault(f"mixes steps, or keeps a state of its own from call to call, {SCORES_DIFFER}")

    for index, members in enumerate(actor.team.slices):
        present = torch.arange(len(actor.team.agents)) != members.start
        without = concatenate(
            [decision.inputs for decision in _act(actor, steps._replace(active=present.expand_as(steps.new_life)))]
        )
        features = [flat.clone() for flat in steps.features]
        features[index][:, :, 0] = others.features[index][:, :, 0]
        before, after = (_seeded(partial(recompute, seen)) for seen in (without, _with_features(without, features)))
        if _differ(before[:, :, present], after[:, :, present]):
            raise Fault(
                "mixes agents: one's features changed with the observation of another that it does not hear; apply "
                "layers to the last axis only, and use only the messages within inbox.mask"
            )


def _check_critic(critic: Critic, steps: Observation, others: Observation) -> None:
    features = [torch.randn(STEPS, ENVS, count, critic.feature_size) for count in critic.team.counts]
    elapsed = torch.arange(float(STEPS))[:, None].expand(-1, ENVS)
    seen = features if critic.reads_features else [], steps, elapsed
    values, needed = _seeded(lambda: critic(*seen)), list(steps.new_life.shape)
    if list(values.shape) != needed:
        raise Fault(f"returned the shape {list(values.shape)}, but must return [time, envs, agents], here {needed}")
    different = [torch.randn_like(part) for part in seen[0]], others, elapsed + 1
    mixed = map_tensors(lambda old, new: torch.cat([new[:, :1], old[:, 1:]], 1), seen, different)
    if _differ(values[:, 1:], _seeded(lambda: critic(*mixed))[:, 1:]):
        raise Fault("mixes environments: one's values changed with another's inputs; do not mix along the envs axis")


def _made_up(team: Team, real: Observation, seed: int) -> Observation:
    """Random observations, `[STEPS, ENVS, ...]`, with every agent present and at the same position."""

    def sample(space: Space, *shape: int) -> Tensor:
        space = deepcopy(space)
        space.seed(seed)
        count = STEPS * ENVS * max(shape, default=1)
        rows = np.stack([np.asarray(spaces.flatten(space, space.sample())) for _ in range(count)])
        # A Box may declare bounds near the largest float, and would overflow any network.
        return torch.tensor(rows.clip(-255, 255), dtype=torch.float32).view(STEPS, ENVS, *shape, -1)

    like = map_tensors(lambda now: now[:1].expand(STEPS, ENVS, *now.shape[1:]), real)
    return like._replace(
        features=tuple(sample(kind.observation_space, len(kind.agents)) for kind in team.classes),
        remainders=None,
        new_life=(torch.arange(STEPS) == 0)[:, None, None].expand_as(like.new_life),
        active=map_tensors(torch.ones_like, like.active),
        positions=map_tensors(torch.zeros_like, like.positions),
        state=None if real.state is None or team.state_space is None else sample(team.state_space),
    )


@contextmanager
def _scrambled(algorithm: Algorithm) -> Iterator[None]:
    """Randomize all-zero weights inside the block, since they would hide a leak through them."""
    weights = deepcopy(algorithm.state_dict())
    with torch.no_grad():
        for param in algorithm.parameters():
            if param.requires_grad and not param.any():
                param.normal_(0, 0.3)
        yield
    algorithm.load_state_dict(weights)


def _act(actor: Actor, steps: Observation) -> list[Decision]:
    decisions, memory = [], actor.initial_memory(ENVS)
    for time in range(STEPS):
        decisions.append(actor.act(map_tensors(lambda whole, t=time: whole[t], steps), memory, tracing=True))
        memory = decisions[-1].memory
    return decisions


def _with_neighbors(actor: Actor, steps: Observation) -> Observation:
    listed = actor.rules.with_neighbors(map_tensors(lambda whole: whole.flatten(0, 1), steps)).neighbors
    return steps._replace(neighbors=None if listed is None else listed.view(STEPS, ENVS, *listed.shape[1:]))


def _with_features(inputs: Inputs, features: list[Tensor]) -> Inputs:
    return inputs._replace(observation=inputs.observation._replace(features=tuple(features)))


def _seeded(compute: Callable[[], Tensor]) -> Tensor:
    """Compute with a fixed seed, so that a class's own noise is not mistaken for mixing."""
    torch.default_generator.manual_seed(0)
    return compute()


def _differ(first: Tensor, second: Tensor) -> bool:
    scale = float(first.nan_to_num(0, 0, 0).abs().max()) if first.numel() else 0.0
    return not torch.allclose(first, second, rtol=0, atol=1e-4 * scale + 1e-6, equal_nan=True)
