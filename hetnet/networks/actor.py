"""The actor: encoders, memory, a communication method and action heads. It needs no critic."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor, nn

from hetnet import compiler, ops
from hetnet.communication.coding import BinaryCodec, Coding, OffsetReader
from hetnet.communication.extras import Extras
from hetnet.communication.history import Delayed, Sent
from hetnet.communication.interventions import Foreign, Intervention
from hetnet.communication.links import DenseRules, LinkRules, Links, NoLinks, SparseRules
from hetnet.communication.messages import NOTHING
from hetnet.communication.methods.method import Method, reads_memory
from hetnet.communication.radio import Radio, RadioState, SparseRadio
from hetnet.communication.rounds import Communicated, StepRecord, Steps, communicate
from hetnet.communication.transport import Mode
from hetnet.compiler.python_state import has_hooks
from hetnet.layers.by_class import ByClass, Layers, join, split
from hetnet.layers.normalizer import Measured
from hetnet.layers.scalars import Plugin, Scalars
from hetnet.networks.encoders import Embedding, Encoder
from hetnet.networks.heads import ActionHead
from hetnet.networks.pointing import Pointing
from hetnet.settings.groups import ActorSettings
from hetnet.settings.plugins import build
from hetnet.system.errors import BadInputError
from hetnet_envs.interface import COORDINATES, Observation
from hetnet_envs.spaces import ActionLayout, Space
from hetnet_envs.support.records import concatenate, map_tensors
from hetnet_envs.team import Team


class ActorParts(NamedTuple):
    method: type[Method]
    encoder: type[Encoder]
    head: type[ActionHead] = ActionHead


class Memory(NamedTuple):
    """What a team carries from one step to the next."""

    hidden: Any  # the method's: [envs, agents, memory_size], or a named tuple of such; maybe within `Delayed`
    last_actions: list[Tensor]  # for each class [envs, agents, features]
    radio: RadioState | None = None


class Inputs(NamedTuple):
    """All that is needed to recompute a segment, given the first hidden state. `[time, envs, ...]`"""

    observation: Observation
    last_actions: list[Tensor]
    draws: list[Tensor] | None  # the noise of the method and the links; None draws it afresh
    arrivals: Tensor | None = None  # as in `Links`; None on a perfect radio
    held: Tensor | None = None  # as in `Links`
    foreign: list[Foreign] | None = None  # by round


class Outputs(NamedTuple):
    features: list[Tensor]  # for each class [time, envs, agents, features]
    distributions: list[Tensor]  # for each class, what its action head gives
    extras: Extras  # the method's own choices, losses and metrics, [time, envs, agents]
    turn: Tensor | None = None  # as in the observation


class Decision(NamedTuple):
    """One step of acting. `samples`, `inputs` and `outputs` have a time axis of 1."""

    actions: list[Tensor]  # for the environment
    memory: Memory
    samples: list[Tensor]
    inputs: Inputs
    outputs: Outputs
    record: StepRecord


class Actor(nn.Module):
    detach_gap: int | None = None  # `--detach_gap`: the steps between two truncations of backpropagation through time

    def __init__(
        self, team: Team, parts: ActorParts, settings: ActorSettings, scalars: Mapping[str, float] = NOTHING
    ) -> None:
        super().__init__()
        self.scalars = Scalars(scalars)
        self.team, self.parts, self.last_action = team, parts, settings.last_action
        self.make_encoder: Callable[[Space], Encoder] = lambda space: build(
            "encoder", parts.encoder, settings, space, settings
        )
        self.encoders = ByClass(
            team,
            lambda kind: Embedding(
                self.make_encoder(kind.observation_space),
                settings,
                ActionLayout(kind.action_space).encoded_size if settings.last_action else 0,
                indices=team.indices(kind) if settings.agent_index else (),
            ),
        )
        self.method = build("model", parts.method, settings, team, settings)
        self.heads = ByClass(team, lambda kind: parts.head(kind.action_space, self.method.output_size, settings.random))
        self.pointers: ByClass[Any] = ByClass(
            team,
            lambda kind: (
                Pointing(kind, self.method.output_size, settings)
                if ActionLayout(kind.action_space).pointed
                else nn.Identity()
            ),
        )
        self.radio: Radio | None = None
        self.coding = Coding({}, [])
        self.scalars.attach(self)
        self._build_channel(settings)

    def _build_channel(self, settings: ActorSettings) -> None:
        method = self.method
        rules = SparseRules if settings.sparse else DenseRules if self.communicates else NoLinks
        self.rules: LinkRules = rules(self.team, settings)
        reads_age = settings.age_input and method.adds_age
        reads_offset = settings.comm_offsets and method.adds_offset
        emitted = self.trial_messages() if settings.use_binary or reads_age or reads_offset else []
        real = {round: sent.shape[-1] for round, sent in enumerate(emitted) if sent.dtype != torch.bool}
        codecs = {round: BinaryCodec(width, settings) for round, width in real.items() if settings.use_binary}
        self.codecs = nn.ModuleDict({str(round): codec for round, codec in codecs.items()})
        self.age_vectors = nn.ParameterList(torch.zeros(sent.shape[-1]) for sent in emitted if reads_age)
        self.offset_readers = Layers([OffsetReader(sent.shape[-1], settings) for sent in emitted if reads_offset])
        self.coding = Coding(codecs, self.age_vectors, self.offset_readers)  # type: ignore[arg-type]
        self._message_shapes = [sent.shape[2:] for sent in self.trial_messages()] if settings.max_age else []
        if self.communicates and (settings.comm_drop or settings.max_age):
            self.radio = (SparseRadio if settings.sparse else Radio)(settings, method.rounds)

    @property
    def communicates(self) -> bool:
        return self.method.rounds > 0

    def initial_memory(self, num_envs: int) -> Memory:
        zeros, method, agents = self.rules.reach.new_zeros, self.method, len(self.team.agents)
        hidden = method.initial_memory(zeros(num_envs, agents, method.memory_size))
        sizes = [head.encoded_size if self.last_action else 0 for head in self.heads]
        last_actions = [zeros(num_envs, count, size) for count, size in zip(self.team.counts, sizes, strict=True)]
        if self.radio is None:
            return Memory(hidden, last_actions)
        earlier = num_envs, self.radio.max_age, agents
        positions = zeros(*earlier, COORDINATES) if self.rules.settings.comm_offsets else None
        history = [
            Sent(list(zeros(math.prod(shape[:-1]), *earlier, shape[-1])), zeros(earlier), positions)
            for shape in self._message_shapes
        ]
        places = self.rules.places if isinstance(self.rules, SparseRules) else agents
        state = self.radio.initial_state(zeros(num_envs, agents, places))
        return Memory(Delayed(hidden, history) if history else hidden, last_actions, state)

    def act(
        self,
        observation: Observation,
        memory: Memory,
        greedy: bool = False,
        tracing: bool = False,
        noiseless: bool = False,
        foreign: list[Foreign] | None = None,
        intervention: Intervention | None = None,
    ) -> Decision:
        """Choose actions for one step. `greedy` takes the likeliest; `noiseless` removes the method's own noise."""
        inputs, links, radio = self.inputs_and_links(observation, memory)
        inputs = inputs._replace(foreign=map_tensors(lambda now: now[None], foreign))
        mode = {"acting": True, "noiseless": noiseless, "tracing": tracing, "intervention": intervention}
        result = self._communicate(inputs, links, memory.hidden, **mode)
        assert result.record is not None
        outputs, heads = self._outputs(result, inputs), list(self.heads)
        samples = [head.sample(given, greedy) for head, given in zip(heads, outputs.distributions, strict=True)]
        last_actions = memory.last_actions
        if self.last_action:
            last_actions = self.remember_actions([sample[0] for sample in samples], observation, last_actions)
        actions = [head.to_env(sample[0]) for head, sample in zip(heads, samples, strict=True)]
        inputs = inputs._replace(draws=[draw[None] for draw in result.record.draws])
        return Decision(actions, Memory(result.memory, last_actions, radio), samples, inputs, outputs, result.record)

    def remember_actions(
        self, samples: Sequence[Tensor], observation: Observation, before: list[Tensor]
    ) -> list[Tensor]:
        """`Memory.last_actions` after a step. An agent that waits for its turn keeps its last."""
        encoded = [head.encode(sample) for head, sample in zip(self.heads, samples, strict=True)]
        if observation.turn is None:
            return encoded
        turn, fresh = (split(flags[..., None], self.team, 1) for flags in (observation.turn, observation.new_life))
        return [
            torch.where(acts, new, old * ~is_new)
            for acts, is_new, new, old in zip(turn, fresh, encoded, before, strict=True)
        ]

    def features(self, observation: Observation, memory: Memory) -> list[Tensor]:
        """Each class's `[1, envs, agents, features]` for an observation, without advancing the memory."""
        return self._step(observation, memory)[1].features

    def peek(self, observation: Observation, memory: Memory) -> Outputs:
        """The outputs for an observation, without sampling actions or advancing the memory."""
        inputs, result = self._step(observation, memory)
        return self._outputs(result, inputs)

    def without_unread_memory(self, hidden: Any) -> Any:
        """A hidden state, without the part that a method with `--memory none` never reads."""
        if isinstance(hidden, Delayed):
            return hidden._replace(memory=self.without_unread_memory(hidden.memory))
        return hidden if reads_memory(self.method) else hidden[..., :0]

    def replay(self, inputs: Inputs, hidden: Any) -> Outputs:
        """Recompute stored steps with the present weights, from the hidden state before the first."""
        steps, parts = len(inputs.observation.new_life), []
        gap = self.detach_gap if self.detach_gap and torch.is_grad_enabled() else steps
        for start in range(0, steps, gap):
            part = inputs if gap >= steps else map_tensors(itemgetter(slice(start, start + gap)), inputs)
            outputs, hidden = self.unroll(part, hidden)
            parts.append(outputs)
        return parts[0] if len(parts) == 1 else concatenate(parts)

    def unroll(self, inputs: Inputs, hidden: Any) -> tuple[Outputs, Any]:
        """`replay` with no gaps. It also gives the hidden state after the last step, detached."""
        result = self._communicate(inputs, self.rules(inputs.observation, inputs.held), hidden)
        return self._outputs(result, inputs), map_tensors(Tensor.detach, result.memory)

    def score(self, outputs: Outputs, samples: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Each agent's log probability and entropy, with its method's own choices. `[time, envs, agents]`"""
        scores = [head.score(*pair) for head, *pair in zip(self.heads, outputs.distributions, samples, strict=True)]
        log_prob, entropy = (join(parts) for parts in zip(*scores, strict=True))
        if outputs.turn is not None:  # the action of an agent that waits is dropped
            log_prob, entropy = log_prob * outputs.turn, entropy * outputs.turn
        if outputs.extras.log_prob is None or outputs.extras.entropy is None:
            return log_prob, entropy
        return log_prob + outputs.extras.log_prob, entropy + outputs.extras.entropy

    def measure(self, observation: Observation, active: Tensor) -> Iterator[Measured]:
        """What these steps add to the normalizers."""
        by_class = zip(self.encoders, self.pointers, observation.exact(), split(active, self.team), strict=True)
        for embedding, pointer, flat, present in by_class:
            yield from embedding.encoder.measure(flat, present)
            if isinstance(pointer, Pointing):
                yield from pointer.measure(flat, present)

    def _step(self, observation: Observation, memory: Memory) -> tuple[Inputs, Communicated]:
        inputs, links, _ = self.inputs_and_links(observation, memory)
        return inputs, self._communicate(inputs, links, memory.hidden)

    def inputs_and_links(self, observation: Observation, memory: Memory) -> tuple[Inputs, Links, RadioState | None]:
        """All of a step that depends on no weights, and the radio's state after it."""
        if observation.neighbors is None:
            observation = self.rules.with_neighbors(observation)
        inputs = map_tensors(lambda now: now[None], Inputs(observation, memory.last_actions, None))
        links, radio = self.rules(inputs.observation), memory.radio
        if self.radio and radio:
            goes_on = ~observation.new_life
            if observation.active is not None:
                goes_on = goes_on & observation.active
            links, radio = self.radio.step(radio, links, goes_on)
            inputs = inputs._replace(arrivals=links.arrivals, held=links.held)
            links = links if links.held is None else self.rules(inputs.observation, links.held)
        return inputs, links, radio

    def _communicate(self, inputs: Inputs, links: Links, hidden: Any, **mode: Any) -> Communicated:
        observation = inputs.observation
        keep = (~observation.new_life).to(self.rules.reach)[..., None]
        last_actions: Sequence[Tensor | None] = [None] * len(inputs.last_actions)
        if self.last_action:
            last_actions = [last * kept for last, kept in zip(inputs.last_actions, split(keep, self.team), strict=True)]
        encoded = self.encoders(observation.exact(), last_actions)
        turn = None if observation.turn is None else observation.turn[..., None]
        steps = Steps(
            observation.features,
            encoded,
            keep,
            links._replace(arrivals=inputs.arrivals),
            inputs.draws,
            turn,
            inputs.foreign,
        )
        how = Mode(self.rules, self.coding, self.rules.complete(observation), self.scalars, **mode)
        return communicate(self.method, steps, hidden, how)

    def _outputs(self, result: Communicated, inputs: Inputs) -> Outputs:
        size = self.method.output_size
        for features, count in zip(result.features, self.team.counts, strict=True):
            if features.shape[2:] != (count, size):
                raise BadInputError(
                    f"{type(self.method).__name__} ends with features of shape {list(features.shape[2:])} for a class "
                    f"of {count}, but they must be [agents, output_size], with its output_size of {size}"
                )
        masks = inputs.observation.action_masks or [None] * len(result.features)
        by_class = zip(result.features, inputs.observation.features, masks, strict=True)
        distributions = [self.distribution(index, *parts) for index, parts in enumerate(by_class)]
        return Outputs(result.features, distributions, result.extras, inputs.observation.turn)

    def distribution(self, class_index: int, features: Tensor, observation: Tensor, mask: Tensor | None) -> Tensor:
        """What that class's action head gives. The flat `observation` is read for actions that point at entities."""
        head, pointer = self.heads[class_index], self.pointers[class_index]
        outputs: Tensor = (
            pointer(head(features, None), features, observation, mask) if head.points else head(features, mask)
        )
        return outputs

    def trial_messages(self) -> list[Tensor]:
        """Each round's messages for a blank observation, as in `RoundTrace`. They show the widths and types."""
        return [sent for sent, _ in self._trial_step().trace]

    def chooses_within_step(self) -> bool:
        """Whether choices of the method's own, such as silence, shape the features of the step that makes them."""
        with torch.random.fork_rng(devices=[]):  # the weights that are made after this must not depend on it
            return self._trial_step().chose_within_step

    @torch.no_grad()
    def _trial_step(self) -> StepRecord:
        """Act once on a blank observation."""
        sizes = [(len(kind.agents), spaces.flatdim(kind.observation_space)) for kind in self.team.classes]
        new_life = torch.ones(1, len(self.team.agents), dtype=torch.bool)
        features = tuple(torch.zeros(1, *size) for size in sizes)
        blank = Observation(features, new_life, positions=new_life[..., None] * 0.0)
        if isinstance(self.rules, SparseRules):  # empty lists, with no search, since the meta device has no values
            own_slots = torch.arange(len(self.team.agents))[None, :, None]
            blank = blank._replace(neighbors=own_slots.expand(1, -1, self.rules.places))
        with self.scalars.standing_in():
            return self.act(blank, self.initial_memory(1), tracing=True).record


def can_record(network: nn.Module) -> bool:
    """Whether it can run as a compiled program: that needs the kernels, no hooks, and recordable plug-ins."""
    modules, parameters = list(network.modules()), list(network.parameters())
    # A program would skip the hooks.
    if any(map(has_hooks, modules)) or any(map(has_hooks, parameters)) or not ops.serves(*parameters):
        return False
    return all(compiler.is_recordable(module) for module in modules if isinstance(module, Plugin))
