"""Each agent run by itself, with nothing but messages passed between them, against the batched team."""

import pytest
import torch

import hetnet
from hetnet.communication.noise import Noise, Tape
from hetnet_envs.support.records import map_tensors
from toy_networks import VARIANTS, make_actor, make_team, observe

RANGE = 0.7


class Robot:
    """Its tensors hold one step of one agent."""

    def __init__(self, actor, kind):
        self.actor, self.method, self.kind = actor, actor.method, kind
        self.memory = actor.method.initial_memory(torch.zeros(1, 1, actor.method.memory_size))
        self.last_action = torch.zeros(1, 1, actor.heads[kind].size)

    def observe(self, flat):
        method, encoded = self.method, self.actor.encoders[self.kind](flat, self.last_action)
        self.context = hetnet.Context(
            0, self.kind, flat, encoded, 0.0, Noise(Tape(1), noiseless=True), self.actor.scalars
        )
        if not method.feeds_memory:
            self.memory = (method.cell if method.shared_cell else method.cells[self.kind]).step(encoded, self.memory)
        start = self.memory if method.feeds_memory else self.memory[..., : method.hid_size]
        self.features = method.begin(start, self.context)

    def send(self, round):
        self.context = self.context._replace(round=round)
        message = self.method.emit(self.features, self.context)
        codec = self.actor.coding.codecs.get(round)
        return codec.encode(message, self.context.noise) if codec else message

    def receive(self, heard):
        """From the class and the message of each neighbour. An empty place stands first, so the list has a width."""
        contents = [message.to_class(self.kind) for _, message in heard]
        messages = torch.stack(contents, 2)
        if codec := self.actor.coding.codecs.get(self.context.round):
            messages = codec.decode(messages)
        in_range = torch.tensor([[[kind is not None for kind, _ in heard]]])
        mask = in_range & torch.tensor([message.send is None or bool(message.send) for _, message in heard])
        in_range = mask if self.actor.rules.limited else in_range
        classes = torch.tensor([[[kind or 0 for kind, _ in heard]]])
        inbox = hetnet.Inbox(messages, mask, in_range, classes, len(self.actor.team.classes), torch.zeros(mask.shape))
        self.features = self.method.absorb(self.features, inbox, self.context).features

    def act(self):
        head = self.actor.heads[self.kind]
        if self.method.feeds_memory:
            self.memory = self.features
        logits = head(self.method.read_out(self.features), None)
        self.last_action = head.encode(head.sample(logits, greedy=True))
        return logits.flatten()


def spoiled(message):
    """An empty place in a list may hold anything."""
    return message._replace(content=map_tensors(lambda part: part + 5, message.content))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("counts", [(2, 1), (3, 2, 2)])
@pytest.mark.parametrize("limited", [False, True])
@torch.no_grad()
def test_agents_run_one_at_a_time_give_the_teams_outputs(variant, counts, limited):
    team = make_team(*counts)
    actor = make_actor(team, **VARIANTS[variant], comm_range=RANGE if limited else -1)
    robots = [Robot(actor, kind) for kind, count in enumerate(counts) for _ in range(count)]
    memory = actor.initial_memory(1)
    for _ in range(6):
        observation = observe(team, 1)
        decision = actor.act(observation, memory, greedy=True, noiseless=True)
        memory, places = decision.memory, observation.positions[0]
        for robot, flat in zip(robots, [row for part in observation.features for row in part.split(1, 1)], strict=True):
            robot.observe(flat)
        for round in range(actor.method.rounds):
            sent = [robot.send(round) for robot in robots]
            for j, robot in enumerate(robots):
                near = [k for k in range(len(robots)) if k != j and (not limited or places[j].dist(places[k]) <= RANGE)]
                robot.receive([(None, spoiled(sent[j])), *((robots[k].kind, sent[k]) for k in reversed(near))])
        together = [row for logits in decision.outputs.distributions for row in logits[0, 0]]
        torch.testing.assert_close([robot.act() for robot in robots], together, atol=1e-4, rtol=1e-4)
