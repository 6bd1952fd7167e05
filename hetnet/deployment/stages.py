"""One agent's step, cut where it must wait for messages. Stage k absorbs round k - 1 and emits round k.

The first stage also reads the observation, and the last acts. Tensors go between them by name, and lead with two axes
of size 1, which are a method's batch and agents.
"""

from collections.abc import Callable, Container, Iterator, Mapping
from itertools import count
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from hetnet.communication.links import SparseRules
from hetnet.communication.messages import Absorbed, Inbox, Message
from hetnet.communication.methods.method import Context
from hetnet.communication.noise import Noise, Tape
from hetnet.networks.actor import Actor
from hetnet.networks.heads import FORBIDDEN
from hetnet_envs.interface import COORDINATES
from hetnet_envs.spaces import ActionLayout, is_wide, leaves
from hetnet_envs.support.records import map_tensors, tensors_of

Read = Callable[[str, Tensor], Tensor]  # an input by its name; the tensor shows its shape and type
Tensors = dict[str, Tensor]


class SuppliedNoise(Noise):
    """Its random numbers are inputs, so that the stages are plain functions."""

    def __init__(self, read: Read, stage: int) -> None:
        super().__init__(Tape(1))
        self._read, self._stage, self._numbers = read, stage, count()

    def _uniform(self, like: Tensor) -> Tensor:
        return self._read(f"uniform_{self._stage}_{next(self._numbers)}", torch.full_like(like, 0.5))

    def _normal(self, like: Tensor) -> Tensor:
        return self._read(f"normal_{self._stage}_{next(self._numbers)}", torch.zeros_like(like))


class RosterInbox(Inbox):
    """It has a place for each of the team, so a class is a slice."""

    senders: Mapping[int, slice]

    def by_class(self) -> Iterator[tuple[int, Inbox]]:
        for index, members in self.senders.items():
            messages, mask, in_range, classes, age = (
                field[:, :, members] for field in (self.messages, self.mask, self.in_range, self.classes, self.age)
            )
            yield index, Inbox(messages, mask, in_range, classes, self.class_count, age)


class AgentStep:
    """For any agent of one class."""

    def __init__(self, actor: Actor, kind: int) -> None:
        self.actor, self.method, self.kind, self.head = actor, actor.method, kind, actor.heads[kind]
        self.agent_class = actor.team.classes[kind]
        # The classes in which it has someone to talk to.
        self.addresses = [index for index, size in enumerate(actor.team.counts) if size > (index == kind)]
        self._classes = torch.tensor([[[index for index, size in enumerate(actor.team.counts) for _ in range(size)]]])
        self._memory = self.method.initial_memory(torch.zeros(1, 1, self.method.memory_size))
        self._features: list[Any] = []  # as each stage leaves them; these and the messages are found by a trial
        self.messages: list[Message] = []
        self.gated_rounds: Container[int] = ()  # those in which an agent of any class may keep silent
        self.examples: Tensors = {}  # every input and output
        self.stages = [self._try(index) for index in range(self.method.rounds + 1)]

    def _try(self, index: int) -> "Stage":
        used: Tensors = {}
        outputs = self.run(index, lambda name, blank: used.setdefault(name, self.examples.setdefault(name, blank)))
        self.examples |= outputs
        return Stage(self, index, used, list(outputs))

    def run(self, index: int, read: Read) -> Tensors:
        method, noise, outputs = self.method, SuppliedNoise(read, index), {}
        space = self.agent_class.observation_space
        blank = torch.zeros(1, 1, spaces.flatdim(space), dtype=torch.float64 if is_wide(space) else torch.float32)
        observation = read("observation", blank)
        if index == 0:
            outputs["encoded"] = encoded = self._encode(observation, read)
        else:
            encoded = read("encoded", torch.zeros(1, 1, method.hid_size))
        scalars = self.actor.scalars
        kind, seen = (0, None) if method.shared_calls else (self.kind, observation.float())
        context = Context(max(index - 1, 0), kind, seen, encoded, scalars.progress_for(method), noise, scalars)
        if index == 0:
            features = _read_record(read, "memory", self._memory)
            if not method.feeds_memory:
                state = (method.cell if method.shared_cell else method.cells[self.kind]).step(encoded, features)
                outputs |= _named("next_memory", state)
                features = state[..., : method.hid_size]
            features = method.begin(features, context)
        else:
            features = _read_record(read, f"features_{index - 1}", self._features[index - 1])
            features = method.absorb(features, self._inbox(index - 1, read), context)
            features = features.features if isinstance(features, Absorbed) else features
        if index == method.rounds:
            return outputs | self._act(features, observation, read)
        return outputs | self._emit(features, context._replace(round=index))

    def _encode(self, observation: Tensor, read: Read) -> Tensor:
        last_action = (
            read("memory_action", torch.zeros(1, 1, self.head.encoded_size)) if self.actor.last_action else None
        )
        embedding = self.actor.encoders[self.kind]
        index = (
            None if embedding.index_vectors is None else read("index", torch.zeros_like(embedding.indices[None, :1]))
        )
        encoded: Tensor = embedding(observation, last_action, index)
        return encoded

    def _emit(self, features: Any, context: Context) -> Tensors:
        round, message = context.round, self.method.emit(features, context)
        message = Message(message) if isinstance(message, Tensor) else message
        message = self.actor.coding.encode(round, message, context.noise)
        if round == len(self.messages):
            self._features.append(features)
            self.messages.append(message)
        parts = message.parts()
        return _named(f"features_{round}", features) | {
            f"message_{round}": parts[0] if len(parts) == 1 else torch.cat([parts[to] for to in self.addresses], 1),
            f"send_{round}": torch.ones(1, 1, dtype=torch.bool) if message.send is None else message.send,
        }

    def _inbox(self, round: int, read: Read) -> Inbox:
        rules, coding, class_count = self.actor.rules, self.actor.coding, len(self.actor.team.classes)
        zeros = torch.zeros(1, 1, rules.places if isinstance(rules, SparseRules) else len(self.actor.team.agents))
        heard, in_range = (read(f"{name}_{round}", zeros.bool()) for name in ("heard", "in_range"))
        if not (rules.settings.oracle_links or rules.expects_everyone(round in self.gated_rounds)):
            in_range = heard
        age, width = read(f"age_{round}", zeros), self.messages[round].parts()[0].shape[-1]
        offsets = (
            read(f"offsets_{round}", torch.zeros(*zeros.shape, COORDINATES)) if rules.settings.comm_offsets else None
        )
        content = coding.decode(round, read(f"inbox_{round}", torch.zeros(*zeros.shape, width)))
        messages = coding.annotate(round, content, age, offsets)
        if isinstance(rules, SparseRules):
            return Inbox(messages, heard, in_range, read(f"classes_{round}", zeros.long()), class_count, age, offsets)
        inbox = RosterInbox(messages, heard, in_range, self._classes, class_count, age)
        inbox.senders = {index: self.actor.team.slices[index] for index in self.addresses}
        return inbox

    def _act(self, features: Any, observation: Tensor, read: Read) -> Tensors:
        head, outputs = self.head, {}
        if self.method.feeds_memory:  # so that no message can spoil the memory for good
            features = map_tensors(_finite, features)
            outputs = _named("next_memory", features)
        options = sum(ActionLayout(self.agent_class.action_space).choices)
        mask = read("action_mask", torch.ones(1, 1, options, dtype=torch.bool)) if options else None
        distribution = self.actor.distribution(
            self.kind, _finite(self.method.read_out(features)), observation.float(), mask
        )
        if options:
            distribution = _above_forbidden(distribution, options)
        if "sample_with" in vars(type(head)):
            sample = head.sample_with(distribution, read("exploration", torch.zeros(1, 1, head.size)))
        else:
            sample = head.sample(distribution, greedy=True)
        if self.actor.last_action:
            outputs["next_memory_action"] = head.encode(sample)
        action, boxes = head.to_env(sample).float(), leaves(self.agent_class.action_space)
        is_whole = [box.dtype.kind != "f" for box in boxes if isinstance(box, spaces.Box) for _ in box.low.flat]
        if any(is_whole):
            action = action.round().where(torch.tensor([True] * len(head.choices) + is_whole), action)
        return outputs | {"distribution": distribution, "action": action}


class Stage(nn.Module):
    def __init__(self, step: AgentStep, index: int, examples: Mapping[str, Tensor], outputs: list[str]) -> None:
        super().__init__()
        self.actor, self._step, self._index = step.actor, step, index
        self.examples, self.outputs = examples, outputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.examples, inputs, strict=True))
        return tuple(self._step.run(self._index, lambda name, _: given[name]).values())


def _finite(values: Tensor) -> Tensor:
    return torch.where(values.abs() < torch.inf, values, 0)


def _above_forbidden(distribution: Tensor, options: int) -> Tensor:
    """An absurd message or reading can push every allowed logit below those that are masked. This lifts them back."""
    is_box_number = torch.tensor([column >= options for column in range(distribution.shape[-1])])
    return torch.where((distribution >= FORBIDDEN) | is_box_number, distribution, FORBIDDEN / 2)


def _named(prefix: str, record: Any) -> Tensors:
    return {f"{prefix}_{place}": tensor for place, tensor in enumerate(tensors_of(record))}


def _read_record(read: Read, prefix: str, like: Any) -> Any:
    places = count()
    return map_tensors(lambda blank: read(f"{prefix}_{next(places)}", blank), like)
