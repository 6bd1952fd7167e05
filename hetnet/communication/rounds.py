"""Running a method over a segment of steps: each agent's calls, with the transport between them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.communication.dense import DenseTransport
from hetnet.communication.extras import Extras, gather_extras
from hetnet.communication.history import Delayed, Sent
from hetnet.communication.interventions import Foreign, intervene
from hetnet.communication.links import Links
from hetnet.communication.messages import Absorbed, Inbox, Message
from hetnet.communication.methods.method import Context, Method, reads_memory
from hetnet.communication.noise import Noise, Tape
from hetnet.communication.sparse import SparseTransport
from hetnet.communication.transport import Mode, Traffic
from hetnet.layers.by_class import join, split
from hetnet.system.errors import BadInputError
from hetnet_envs.support.records import concatenate, map_tensors, refill, tensors_of


class Steps(NamedTuple):
    """What a method is run on. Tensors are `[time, envs, ...]`."""

    observations: Sequence[Tensor | None]  # for each class
    encoded: Sequence[Tensor]  # for each class
    keep: Tensor  # [time, envs, agents, 1]: 0 where an agent's new episode clears its memory
    links: Links
    draws: Sequence[Tensor] | None  # recorded noise; None draws afresh
    turn: Tensor | None = None  # like `keep`, in bool. While an agent waits, it talks, but its memory stands still
    foreign: Sequence[Foreign] | None = None  # for the first rounds


class RoundTrace(NamedTuple):
    """Messages and attention as whole-team arrays, for `--dump`."""

    messages: Tensor  # [envs, senders, width], or [envs, senders, receiving classes, width]; bool if binary
    attention: Tensor  # [envs, receivers, places, heads]


class StepRecord(NamedTuple):
    """What acting records about a step, beside its features."""

    draws: list[Tensor]  # [envs, ...]
    traffic: Traffic
    trace: list[RoundTrace]  # empty unless tracing
    chose_within_step: bool  # a choice of the method's own has shaped this step's features


class Communicated(NamedTuple):
    features: list[Tensor]  # for each class [time, envs, agents, output_size]
    memory: Any
    extras: Extras  # [time, envs, agents]
    record: StepRecord | None


def communicate(method: Method, steps: Steps, hidden: Any, mode: Mode) -> Communicated:
    """Run the method over `steps`. `hidden` is its memory before them, alone or in `Delayed`."""
    if method.shared_calls:
        steps = steps._replace(observations=[None], encoded=[join(steps.encoded)])
    run = _step_by_step if method.feeds_memory else _all_at_once
    result = run(method, steps, hidden if isinstance(hidden, Delayed) else Delayed(hidden, []), mode)
    return result if isinstance(hidden, Delayed) else result._replace(memory=result.memory.memory)


def _all_at_once(method: Method, steps: Steps, before: Delayed, mode: Mode) -> Communicated:
    remember = _remember_at_turns if steps.turn is not None and reads_memory(method) else _remember
    hidden, memory = remember(method, steps, before.memory)
    flat_steps, flat_hidden = map_tensors(lambda by_time: by_time.flatten(0, 1), (steps, hidden))
    features, history, extras, record = _rounds(method, flat_steps, flat_hidden, before.history, mode)
    sizes = steps.keep.shape[:2]
    outputs, extras = map_tensors(lambda flat: torch.unflatten(flat, 0, sizes), (_read_out(method, features), extras))
    return Communicated(outputs, Delayed(memory, history), extras, record)


def _remember(method: Method, steps: Steps, memory: Tensor) -> tuple[list[Tensor], Tensor]:
    if not method.shared_calls:
        return method.remember(list(steps.encoded), memory, steps.keep)
    whole_team, memory = method.cell(steps.encoded[0], memory, steps.keep)
    return [whole_team], memory


def _remember_at_turns(method: Method, steps: Steps, memory: Tensor) -> tuple[list[Tensor], Tensor]:
    """So an agent acts alike however many turns the others have had, and need not be told of theirs."""
    assert steps.turn is not None
    by_step = []
    for keep, turn, *encoded in zip(
        *(whole.split(1) for whole in (steps.keep, steps.turn, *steps.encoded)), strict=True
    ):
        hidden, moved = _remember(method, steps._replace(encoded=encoded, keep=keep), memory)
        memory = _where(turn[0], moved, memory * keep[0])
        by_step.append(hidden)
    return concatenate(by_step), memory


def _step_by_step(method: Method, steps: Steps, before: Delayed, mode: Mode) -> Communicated:
    # Unbound once: a slice for each step would cost a whole tensor of zeros in the backward pass.
    unbound = [whole.unbind() for whole in tensors_of(steps)]
    (memory, history), results, record = before, [], None
    for time in range(len(steps.keep)):
        now = refill(steps, [by_step[time % len(by_step)] for by_step in unbound])
        memory = map_tensors(now.keep.mul, memory)
        by_group = [memory]
        if not method.shared_calls:
            by_group = [map_tensors(lambda part, g=group: part[:, g], memory) for group in method.team.slices]
        features, history, extras, record = _rounds(method, now, by_group, history, mode)
        moved = features[0] if len(features) == 1 else concatenate(features, 1)
        memory = moved if now.turn is None else _where(now.turn, moved, memory)
        results.append((_read_out(method, features), extras))
    outputs, extras = map_tensors(lambda *by_step: torch.stack(by_step), *results)
    return Communicated(outputs, Delayed(memory, history), extras, record)


def _where(flags: Tensor, chosen: Any, others: Any) -> Any:
    return map_tensors(lambda new, old: torch.where(flags, new, old), chosen, others)


def _rounds(
    method: Method, steps: Steps, features: list[Any], before: list[Sent], mode: Mode
) -> tuple[list[Any], list[Sent], Extras, StepRecord | None]:
    """Tensors are `[batch, ...]` here, and `features` has an entry for each group: the agents of one call."""
    tape = Tape(len(steps.keep), steps.draws)
    groups = [slice(0, len(method.team.agents))] if method.shared_calls else method.team.slices
    kind = DenseTransport if steps.links.senders is None else SparseTransport
    transport = kind(mode, groups, steps.links, tape)
    progress = mode.scalars.progress_for(method)
    contexts = [
        Context(0, index, observation, encoded, progress, Noise(tape, mode.noiseless), mode.scalars)
        for index, (observation, encoded) in enumerate(zip(steps.observations, steps.encoded, strict=True))
    ]
    features = list(map(method.begin, features, contexts))
    sent, received, history, trace = [], [], [], []
    for round in range(method.rounds):
        contexts = [Context(round, *context[1:]) for context in contexts]
        emitted = zip(_emit(method, features, contexts), contexts, strict=True)
        messages = [mode.coding.encode(round, message, context.noise) for message, context in emitted]
        foreign = steps.foreign[round] if steps.foreign and round < len(steps.foreign) else None
        if foreign or mode.intervention:
            messages = intervene(messages, round, method.team.agents, foreign, mode.intervention)
        inboxes, after = transport.deliver(round, messages, before[round] if before else None)
        if after:
            history.append(after)
        returned = map(method.absorb, features, inboxes, contexts)
        results = [result if isinstance(result, Absorbed) else Absorbed(result) for result in returned]
        features = [result.features for result in results]
        sent.append(messages)
        received.append(results)
        if mode.tracing:
            trace.append(_trace_round(messages, inboxes, results))
    choices = [context.noise.choices for context in contexts]
    extras = gather_extras([*sent, *received], choices, groups, steps.keep[..., 0])
    if not mode.acting:
        return features, history, extras, None
    chose_within_step = any(not choice.delayed for made in choices for choice in made)
    record = StepRecord(tape.draws, transport.count_traffic(sent), trace, chose_within_step)
    return features, history, extras, record


def _emit(method: Method, features: list[Any], contexts: list[Context]) -> list[Message]:
    emitted = map(method.emit, features, contexts)
    messages = [Message(message) if isinstance(message, Tensor) else message for message in emitted]
    for message, context in zip(messages, contexts, strict=True):
        if fault := _fault(message, messages[0], context.encoded.shape[:2], len(contexts)):
            raise BadInputError(f"{type(method).__name__}.emit {fault}")
    return messages


def _fault(message: Message, first: Message, shape: torch.Size, groups: int) -> str | None:
    if not isinstance(message, Message):
        return f"returned a {type(message).__name__}, but must return a tensor or a hetnet.Message"
    if not isinstance(message.content, Tensor) and len(message.content) != groups:
        return f"returned {len(message.content)} contents, but must return one tensor, or {groups}: one for each class"
    parts, first_parts = message.parts(), first.parts()
    for part in parts:
        if part.shape[:-1] != shape:
            return f"returned the shape {[*part.shape]}, but a message is [batch, agents, width], here {[*shape]} first"
        if (part.shape[-1], len(parts), message.binary) != (first_parts[0].shape[-1], len(first_parts), first.binary):
            return "returned messages of unlike widths or kinds in one round, but an inbox holds them side by side"
    if message.send is not None and (message.send.shape != shape or message.send.dtype != torch.bool):
        return f"gave send as {message.send.dtype} {list(message.send.shape)}, but it must be bool {list(shape)}"
    return None


def _read_out(method: Method, features: list[Any]) -> list[Tensor]:
    outputs = [method.read_out(group) for group in features]
    return split(outputs[0], method.team, 1) if method.shared_calls else outputs


def _trace_round(messages: Sequence[Message], inboxes: Sequence[Inbox], results: Sequence[Absorbed]) -> RoundTrace:
    """A method that reports no attention shows a weight of 1 for each message that arrived."""
    contents = [m.content if isinstance(m.content, Tensor) else torch.stack(list(m.content), 2) for m in messages]
    sent, rows = join(contents, 1), []
    for inbox, result in zip(inboxes, results, strict=True):
        given = inbox.mask.float() if result.attention is None else result.attention
        columns = [given] if isinstance(given, Tensor) else given
        by_head = [weights if weights.dim() == 4 else weights[..., None] for weights in columns]
        heads = max(weights.shape[-1] for weights in by_head)
        parts = [weights.expand(len(sent), -1, -1, heads) for weights in by_head]
        # A sparse inbox is split into classes by masks, so each class's weights cover all places.
        rows.append(torch.stack(parts).sum(0) if type(inbox) is Inbox else join(parts))
    return RoundTrace(sent > 0 if messages[0].binary else sent, join(rows, 1))
