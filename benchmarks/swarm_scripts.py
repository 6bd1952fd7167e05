"""Scripted teams on `swarm_rescue`: `python benchmarks/swarm_scripts.py EPISODES [DIM AGENTS_OF_A_CLASS]`.

A roaming agent keeps its heading, and draws a new one with chance 0.1 or when it faces the edge. In a told team, a
scout that sees a target stays, a medic walks to the nearest target that a scout within 6 cells sees, and the rest roam.
"""

import sys

import torch

import hetnet_envs

STAY, RANGE = 4, 6


def roam(task, headings):
    def blocked():
        ahead = task.world.agents + task.moves[headings]
        return ((ahead < 0) | (ahead >= task.options.dim)).any(-1)

    turning = (torch.rand(headings.shape) < 0.1) | blocked()
    return torch.where(turning, torch.randint(4, headings.shape), headings)


def told(task, headings):
    (scouts, medics), targets = task.world.agents.split(task.team.counts, 1), task.world.targets
    sees = (scouts[:, :, None] - targets[:, None]).abs().amax(-1) <= task.options.vision
    hears = (medics[:, :, None] - scouts[:, None]).square().sum(-1) <= RANGE**2
    known, gaps = hears.float() @ sees.float() > 0, targets[:, None] - medics[:, :, None]
    nearest = gaps.abs().sum(-1).masked_fill(~known, 10**6).argmin(-1)
    down, right = gaps.take_along_dim(nearest[..., None, None], 2).squeeze(2).unbind(-1)
    walk = torch.where(down.abs() >= right.abs(), torch.where(down > 0, 2, 0), torch.where(right > 0, 1, 3))
    walk = walk.masked_fill((down == 0) & (right == 0), STAY)
    of_scouts, of_medics = headings.split(task.team.counts, 1)
    return torch.cat([of_scouts.masked_fill(sees.any(-1), STAY), torch.where(known.any(-1), walk, of_medics)], 1)


def rescues(script, episodes, **options):
    """The mean and its standard error."""
    task = hetnet_envs.make("swarm_rescue", episodes, options=options)
    task.reset(0)
    headings, totals = torch.randint(4, (episodes, len(task.team.agents))), torch.zeros(episodes)
    for _ in range(task.max_steps):
        headings = roam(task, headings)
        actions = torch.randint(5, headings.shape) if script == "random" else headings
        totals += task.play([(told(task, headings) if script == "told" else actions)[..., None]])[0].counts[:, 0]
    return float(totals.mean()), float(totals.std() / episodes**0.5)


if __name__ == "__main__":
    episodes, *sizes = map(int, sys.argv[1:])
    options = {"dim": sizes[0], **dict.fromkeys(("nscouts", "nmedics", "ntargets"), sizes[1])} if sizes else {}
    torch.manual_seed(0)
    torch.set_num_threads(1)
    for script in ("random", "roaming", "told"):
        print("{}: {:.2f} +/- {:.2f}".format(script, *rescues(script, episodes, **options)))
