"""What messages do, found by changing them: listening (Jaques et al., 2019), and their worth in return."""

from collections import defaultdict
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hetnet.analysis.signalling import GROUPS, jackknife
from hetnet.analysis.transcript import Transcript
from hetnet.communication.interventions import Intervention, Messages
from hetnet.evaluation.episodes import EvalResult, EvalSetup, play_episodes
from hetnet.evaluation.intervals import Estimate, mean_estimate
from hetnet.networks.actor import Memory
from hetnet.networks.heads import ActionHead
from hetnet.system.randomness import rewinding
from hetnet_envs.interface import Observation

MOVED = 0.1  # a Box action counts as changed once it moves by this share of half its range


class Channel(NamedTuple):
    """Some of the messages. None stands for all."""

    senders: slice | None = None
    round: int | None = None


class Changes:
    """The ways in which messages are changed. Each gives an intervention."""

    def __init__(self, transcript: Transcript) -> None:
        self.transcript, self.step = transcript, 0  # whoever plays keeps `step` up to date
        self._generator = torch.Generator().manual_seed(0)  # so that the policy's own draws stay as they were
        spoke = [sent & transcript.present for sent in transcript.sent]
        weights = [flags / flags.sum(0).clamp(min=1) for flags in spoke]
        self._means = [torch.einsum("ra,ra...->a...", *pair) for pair in zip(weights, transcript.contents, strict=True)]

    def cut(self, channel: Channel) -> Intervention:
        return lambda messages: self._within(channel, messages, messages.content, torch.zeros_like(messages.sent))

    def mean(self, channel: Channel) -> Intervention:
        return lambda messages: self._within(
            channel, messages, self._means[messages.round].expand_as(messages.content), messages.sent
        )

    def shuffled(self, channel: Channel) -> Intervention:
        """Each sender's message at the same step of a random episode, or as near that step as there are several."""

        def replace(messages: Messages) -> Messages:
            steps, shape = self.transcript.step, messages.sent.shape
            end = int(torch.searchsorted(steps, self.step, right=True))
            start = max(0, min(int(torch.searchsorted(steps, steps[end - 1])), end - GROUPS))
            rows = torch.randint(start, end, (shape[0],), generator=self._generator)
            present = self.transcript.present[rows].to(messages.sent)
            content, sent = self.transcript.contents[messages.round][rows], self.transcript.sent[messages.round][rows]
            content = content.to(messages.content).where(
                present.view(*shape, *[1] * (content.dim() - 2)), messages.content
            )
            return self._within(channel, messages, content, sent.to(present).where(present, messages.sent))

        return replace

    def _within(self, channel: Channel, messages: Messages, content: Tensor, sent: Tensor) -> Messages:
        if channel.round in (None, messages.round):
            senders = channel.senders or slice(None)
            messages.content[:, senders] = content[:, senders].to(messages.content)
            messages.sent[:, senders] = sent[:, senders]
        return messages


class _Changed:
    """Plays with its messages changed. If it is `listening`, it also tries each step with each class's replaced."""

    def __init__(self, setup: EvalSetup, changes: Changes, intervention: Intervention | None, listening: bool) -> None:
        self.actor, self.changes, self.intervention, self.listening = setup.actor, changes, intervention, listening
        # By sender, round and receiver: each step's [envs, 3] divergence, changed actions and agents.
        self.sums = defaultdict[tuple[int, int, int], list[Tensor]](list)

    def reset(self, num_envs: int) -> None:
        self.memory: Memory = self.actor.initial_memory(num_envs)
        self.changes.step = 0
        self._counted = torch.ones(num_envs, dtype=torch.bool, device=self.actor.rules.reach.device)

    def after_step(self, done: Tensor) -> None:
        self.changes.step, self._counted = self.changes.step + 1, self._counted & ~done

    def act(self, observation: Observation) -> list[Tensor]:
        actor, said, device = self.actor, dict[int, Messages](), self._counted.device

        def as_played(messages: Messages) -> Any:
            """The same on each try, or the tries would differ by more than the one change."""
            if self.intervention and messages.round not in said:
                said[messages.round] = self.intervention(messages)  # type: ignore[assignment]
            found = said.get(messages.round, messages)
            return found._replace(content=found.content.clone(), sent=found.sent.clone())

        def with_one_replaced(channel: Channel) -> Intervention:
            return lambda messages: self.changes.shuffled(channel)(as_played(messages))

        tries, rounds = {}, actor.method.rounds if self.listening else 0
        for (sender, members), round in product(enumerate(actor.team.slices), range(rounds)):
            with rewinding(device):
                tried = actor.act(observation, self.memory, intervention=with_one_replaced(Channel(members, round)))
            tries[sender, round] = tried.outputs.distributions
        decision = actor.act(observation, self.memory, intervention=as_played)
        counted = (observation.acting() & self._counted[:, None]).split(actor.team.counts, 1)
        for (channel, distributions), (receiver, head) in product(tries.items(), enumerate(actor.heads)):
            effects = _effects(head, decision.outputs.distributions[receiver][0], distributions[receiver][0])
            self.sums[*channel, receiver].append((effects * counted[receiver][..., None]).sum(1).cpu())
        self.memory = decision.memory
        return decision.actions


def _effects(head: ActionHead, real: Tensor, other: Tensor) -> Tensor:
    """`[envs, agents, 3]`: KL(real || other) in nats, whether the likeliest action has changed, and 1."""
    changed = ((head.sample(real, True) - head.sample(other, True)).abs() > MOVED).any(-1)
    divergence = torch.zeros_like(real[..., 0])
    if type(head) is ActionHead:
        *choices, (means, moved) = zip(
            *(outputs.split([*head.choices, head.numbers], -1) for outputs in (real, other)), strict=True
        )
        for first, second in choices:
            divergence += (first.softmax(-1) * (first.log_softmax(-1) - second.log_softmax(-1))).sum(-1)
        if head.log_deviation is not None:
            divergence += ((means - moved) / head.log_deviation.exp()).square().sum(-1) / 2
    return torch.stack([divergence, changed.float(), torch.ones_like(divergence)], -1)


def listening(setup: EvalSetup, changes: Changes, episodes: int, seed: int) -> list[dict[str, Any]]:
    """For each pair of classes and each round. `shuffled` is the same for a team that hears only shuffled messages."""
    team, found = setup.env.team, {}
    for key, intervention in {"value": None, "shuffled": changes.shuffled(Channel())}.items():
        playing = _Changed(setup, changes, intervention, listening=True)
        play_episodes(setup._replace(stand_in=playing), episodes, seed, False)
        found[key] = {pair: torch.stack(sums).sum(0).double().numpy() for pair, sums in playing.sums.items()}

    def mean_of(sums: Any, column: int) -> dict[str, Any]:
        groups = torch.arange(len(sums)).numpy() % GROUPS
        return jackknife(lambda rows: sums[rows, column].sum() / max(1, sums[rows, 2].sum()), groups)._asdict()

    results = []
    for sender, round, receiver in found["value"]:
        if sender != receiver or team.counts[sender] > 1:
            real, shuffled = (version[sender, round, receiver] for version in found.values())
            divergence, changed = (mean_of(real, column) | {"shuffled": mean_of(shuffled, column)} for column in (0, 1))
            has_divergence = type(setup.actor.heads[receiver]) is ActionHead  # values are no probabilities
            who = {"sender": team.classes[sender].name, "round": round, "receiver": team.classes[receiver].name}
            results.append(who | {"divergence": divergence if has_divergence else None, "action_changed": changed})
    return results


def worth(setup: EvalSetup, changes: Changes, channel: Channel, intact: EvalResult, seed: int) -> dict[str, Any]:
    """The return with those messages cut, shuffled or held at their mean, and what is `lost` on the same episodes."""
    results, before = {}, intact.episodes["agent_return"]
    for name in ("cut", "shuffled", "mean"):
        playing = _Changed(setup, changes, getattr(changes, name)(channel), listening=False)
        after = play_episodes(setup._replace(stand_in=playing), len(before), seed, False).episodes["agent_return"]
        results[name] = {"return": estimate_of(after)._asdict(), "lost": estimate_of(before - after)._asdict()}
    return results


def estimate_of(by_episode: Tensor) -> Estimate:
    return mean_estimate(by_episode.tolist())
