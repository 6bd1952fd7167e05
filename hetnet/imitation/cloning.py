"""Behaviour cloning: the actor learns to make the teacher's actions likely, through its own memory and messages."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet import compiler
from hetnet.algorithms.optimizers.soap import Soap
from hetnet.distributed.flat import FlatParameters
from hetnet.imitation.demonstrations import Demonstrations, segments
from hetnet.layers.by_class import join, split
from hetnet.networks.actor import Actor, Inputs, Memory, can_record
from hetnet.networks.heads import FORBIDDEN, ActionHead
from hetnet.settings.config import Config
from hetnet.system.errors import TrainingError
from hetnet_envs.support.pulse import pulse
from hetnet_envs.support.records import concatenate, map_tensors

BATCH, SHORTEST_SEGMENT, LONGEST_SEGMENT = 512, 16, 64  # steps
RATE, MAX_GRAD_NORM = 5e-3, 1.0
PASSES, FEWEST_PASSES, FEWEST_UPDATES, USUAL_UPDATES = 50, 3, 300, 1200
# A Gaussian's deviation has far to go, so it takes longer steps. It stops before the loss grows steep.
DEVIATION_PACE, LEAST_DEVIATION = 10.0, 0.025
HELD_OUT, CHECKS = 0.1, 20  # of recorded episodes, and how often the loss on them is taken
# The observations' statistics count this many times over. If training moved them, it would change what the clone does.
STEADINESS = 1000


class Segment(NamedTuple):
    inputs: Inputs
    wanted: list[Tensor]  # as samples of the action heads
    active: Tensor


def updates_for(steps: int) -> int:
    """How many updates to make on that many steps of demonstrations."""
    one_pass = steps / BATCH
    return math.ceil(max(FEWEST_UPDATES, FEWEST_PASSES * one_pass, min(USUAL_UPDATES, PASSES * one_pass)))


class Cloner:
    def __init__(self, actor: Actor, config: Config, updates: int, smoothing: float = 0.0) -> None:
        """The learning rate falls to 0 over `updates`. `smoothing` is the share of a label that all options get."""
        self.actor, self.updates, self.updates_made, self.smoothing = actor, updates, 0, smoothing
        self.steps = min(LONGEST_SEGMENT, max(SHORTEST_SEGMENT, config.rollout_steps))
        self.streams = BATCH // self.steps
        self.flat = FlatParameters(list(actor.parameters()))
        self.optimizer = Soap(self.flat.params, RATE)
        self._log_deviations = [head.log_deviation for head in actor.heads if head.log_deviation is not None]
        self._programs = compiler.Programs() if can_record(actor) else None

    def fit_normalizers(self, data: Demonstrations) -> None:
        observation = map_tensors(lambda rows: rows[None], data.observation)
        present = observation.present()
        # Twice, since squares must be taken about a point near the values.
        for normalizer, (count, total, _) in list(self.actor.measure(observation, present)):
            normalizer.origin += total / count.clamp(min=1)
        for normalizer, moments in list(self.actor.measure(observation, present)):
            normalizer.set_moments(STEADINESS * moments, normalizer.origin)

    def train(self, data: Demonstrations, episodes: Sequence[range], updates: int) -> Iterator[None]:
        """Yields after each update."""
        hidden = self.actor.initial_memory(self.streams).hidden
        for segment in islice(self._segments(data, episodes), updates):
            if self._programs is None:
                hidden = self._differentiate(segment, hidden)
            else:
                hidden = map_tensors(Tensor.clone, self._programs.run("update", self._differentiate, segment, hidden))
            if not math.isfinite(self.flat.set_gradients(1, MAX_GRAD_NORM)):
                raise TrainingError(f"the gradient was not finite at update {self.updates_made} of cloning")
            self.optimizer.param_groups[0]["lr"] = RATE * (1 - self.updates_made / self.updates)
            self._step()
            self.updates_made += 1
            pulse()
            yield

    @torch.no_grad()
    def loss_on(self, data: Demonstrations, episodes: Sequence[range]) -> float:
        """On the same random segments at each call."""
        hidden, losses = self.actor.initial_memory(self.streams).hidden, []
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            for segment in islice(self._segments(data, episodes), min(CHECKS, sum(map(len, episodes)) // BATCH + 1)):
                loss, hidden = self._loss(segment, hidden)
                losses.append(float(loss))
        return sum(losses) / len(losses)

    @torch.no_grad()
    def _step(self) -> None:
        before = [deviation.clone() for deviation in self._log_deviations]
        self.optimizer.step()
        for deviation, old in zip(self._log_deviations, before, strict=True):
            deviation.copy_(old.lerp(deviation, DEVIATION_PACE).clamp(min=math.log(LEAST_DEVIATION)))

    def _differentiate(self, segment: Segment, hidden: Any) -> Any:
        self.flat.clear_gradients()
        loss, hidden = self._loss(segment, hidden)
        loss.backward()
        self.flat.gather_gradients()
        return hidden

    def _loss(self, segment: Segment, hidden: Any) -> tuple[Tensor, Any]:
        """The mean of -log pi(the teacher's action), with the method's own losses; and the memory afterwards."""
        outputs, hidden = self.actor.unroll(segment.inputs, hidden)
        by_class = zip(self.actor.heads, outputs.distributions, segment.wanted, strict=True)
        log_prob = join([head.score(distribution, wanted)[0] for head, distribution, wanted in by_class])
        if self.smoothing:
            any_allowed = join(list(map(_mean_log_prob, self.actor.heads, outputs.distributions)))
            log_prob = log_prob + self.smoothing * any_allowed
        losses = sum(outputs.extras.losses.values(), -log_prob)
        return (losses * segment.active).sum() / segment.active.sum().clamp(min=1), hidden

    def _segments(self, data: Demonstrations, episodes: Sequence[range]) -> Iterator[Segment]:
        actor, heads, observation = self.actor, list(self.actor.heads), data.observation
        active = observation.acting()

        def samples(actions: list[Tensor]) -> list[Tensor]:
            by_class = zip(heads, actions, split(active[..., None], actor.team, 1), strict=True)
            return [head.from_env(torch.where(acted, columns, 0)) for head, columns, acted in by_class]

        # For each step and agent, the latest earlier step at which it acted. The start of an episode clears it.
        latest = (torch.arange(len(active))[:, None] * active).cummax(0).values.roll(1, 0)[..., None]
        by_class = zip(heads, samples(data.taken), split(latest, actor.team, 1), strict=True)
        last_actions = [head.encode(taken.gather(0, rows.expand_as(taken))) for head, taken, rows in by_class]
        last_actions = last_actions if actor.last_action else [last[..., :0] for last in last_actions]
        whole = Segment(Inputs(observation, last_actions, None), samples(data.wanted), active.float())
        memory = actor.initial_memory(self.streams)
        for rows in segments(episodes, self.steps, self.streams):
            segment = map_tensors(itemgetter(rows), whole)
            if actor.radio or actor.rules.settings.sparse:
                inputs, memory = self._with_links(segment.inputs, memory)
                segment = segment._replace(inputs=inputs)
            yield segment

    def _with_links(self, inputs: Inputs, memory: Memory) -> tuple[Inputs, Memory]:
        """Who is near whom, and which packets arrive, are found one step at a time."""
        by_step = []
        for time in range(self.steps):
            observation, last_actions = map_tensors(itemgetter(time), (inputs.observation, inputs.last_actions))
            step, _, radio = self.actor.inputs_and_links(observation, memory._replace(last_actions=last_actions))
            by_step.append(step)
            memory = memory._replace(radio=radio)
        return concatenate(by_step), memory


def _mean_log_prob(head: ActionHead, outputs: Tensor) -> Tensor:
    """Over each discrete choice's allowed options, summed over the choices."""
    total = torch.zeros_like(outputs[..., 0])
    for logits in outputs[..., : sum(head.choices)].split(head.choices, -1) if head.choices else ():
        allowed = (logits > FORBIDDEN).float()
        total = total + (logits.log_softmax(-1) * allowed).sum(-1) / allowed.sum(-1).clamp(min=1)
    return total


def clone_episodes(actor: Actor, data: Demonstrations, config: Config) -> None:
    """Leaves the actor with the weights that did best on episodes that it did not learn from."""
    episodes = data.episodes()
    episodes = [episodes[index] for index in torch.randperm(len(episodes)).tolist()]
    count = int(HELD_OUT * len(episodes))
    held_out, learned = episodes[:count] or episodes, episodes[count:]
    cloner = Cloner(actor, config, updates_for(len(data.step)))
    cloner.fit_normalizers(data)
    least, best = math.inf, cloner.flat.read()
    for _ in cloner.train(data, learned, cloner.updates):
        is_due = (cloner.updates - cloner.updates_made) % (cloner.updates // CHECKS) == 0
        if is_due and (loss := cloner.loss_on(data, held_out)) < least:
            least, best = loss, cloner.flat.read()
    cloner.flat.write(best)
