"""A game with a cue of four values, and teams for it whose messages are known."""

from typing import NamedTuple

import torch
from gymnasium.spaces import Discrete
from torch.nn.functional import pad

import hetnet
from hetnet.storage.checkpoints import find_checkpoint, write_checkpoint
from hetnet_envs import AgentClass, Observation, Outcome, Task, Team
from hetnet_envs.support.records import one_hot
from processes import TINY

SURE = 3.0  # the logit of the action that a listener picks; the others' are 0


class Cue(NamedTuple):
    value: torch.Tensor


class Telling(Task):
    """`guide` sees the cue, and both are paid if `walker` names it."""

    def __init__(self, num_envs, device, steps=2):
        super().__init__(steps, num_envs, device)
        self.team = Team([AgentClass(name, [name], Discrete(4), Discrete(4)) for name in ("guide", "walker")])

    def start(self):
        return Cue((4 * self.uniform()).long())

    def advance(self, world, actions):
        right = (actions[1][:, 0, 0] == world.value).float()
        return self.start(), Outcome(right[:, None].expand(-1, 2) / self.max_steps, infos={"cue": world.value})

    def observe(self, world, first_step):
        return Observation(
            tuple(one_hot(seen, 4)[:, None].float() for seen in (world.value, 0 * world.value)), first_step
        )


class HandBuilt(hetnet.Method):
    """It sends `code[cue]` as two bits, or noise, and reads the bits by the same code, or ignores them."""

    def __init__(self, team, settings, code=(0, 1, 2, 3), tells=True, listens=True):
        super().__init__(team, settings)
        self.rounds, self.code, self.tells, self.listens = 1, torch.tensor(code), tells, listens

    def emit(self, features, context):
        word = self.code[context.observation.argmax(-1)]
        bits = torch.stack([word // 2, word % 2], -1).float()
        return hetnet.Message(
            bits if self.tells else (context.noise.uniform(bits) < 0.5).float(), binary=True, figures={"word": word}
        )

    def absorb(self, features, inbox, context):
        high, low = inbox.mean().unbind(-1)
        named = ((2 * high + low)[..., None].round() == self.code) * (self.listens and context.class_index == 1)
        return 0 * features + pad(SURE * named, (0, self.hid_size - 4))


def hand_built(run_dir, **model_args):
    """A saved run whose action heads pass the first four features on as logits."""
    sizes = TINY | {"num_envs": 500, "total_steps": 32}  # an evaluation plays no more at once
    run = hetnet.fit(**sizes, env=Telling, model=HandBuilt, model_args=model_args, run_dir=run_dir)
    [path] = (run.dir / "checkpoints").glob("step_*.pt")
    checkpoint = find_checkpoint(path)
    for name, weight in checkpoint.weights.items():
        if name.startswith("actor.heads."):
            weight.copy_(torch.eye(*weight.shape) if weight.dim() == 2 else 0 * weight)
    write_checkpoint(path, checkpoint)
    return hetnet.load_policy(run_dir, trust_code=True)
