"""Find a prey that never moves; action agents must also capture it (Seraj et al., 2022)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hetnet_envs.tasks.drawing import Marker, Scene
from hetnet_envs.tasks.grid_options import GridTeamOptions
from hetnet_envs.tasks.grid_team import ACT, GridTeam
from hetnet_envs.tasks.predator_capture.options import PredatorPreyOptions
from hetnet_envs.tasks.task import Outcome, choices

STEP_PENALTY = -0.05


class PredatorWorld(NamedTuple):
    cells: Tensor  # [envs, agents]
    prey: Tensor  # [envs, 1]
    finished: Tensor  # [envs, agents] bool


class PredatorCapture(GridTeam[PredatorWorld]):
    def place(self, agents: Tensor, targets: Tensor) -> PredatorWorld:
        return PredatorWorld(agents, targets, torch.zeros_like(agents, dtype=torch.bool))

    def layout(self, world: PredatorWorld) -> tuple[Tensor, Tensor]:
        return world.cells, self.grid.count(world.prey)

    def advance(self, world: PredatorWorld, by_class: Sequence[Tensor]) -> tuple[PredatorWorld, Outcome]:
        actions = choices(by_class)
        on_prey = world.cells == world.prey
        cells = torch.where(on_prey, world.cells, self.grid.moves[world.cells, actions])
        finished = world.finished | (on_prey & (actions == ACT))
        finished[:, : self.perceivers] = cells[:, : self.perceivers] == world.prey
        solved = finished.all(1)
        reward, infos = torch.where(finished, 0.0, STEP_PENALTY), self._facts(world) if self.wants_infos else None
        return PredatorWorld(cells, world.prey, finished), Outcome(reward, solved, solved, infos=infos)

    def _facts(self, world: PredatorWorld) -> dict[str, Tensor | None]:
        """How things stood as the agents acted, for `hetnet analyze` to relate their messages to."""
        on_prey = (world.cells == world.prey).float()
        (row, column), (prey_row, prey_column) = (
            self.grid.positions[cells].unbind(-1) for cells in (world.cells, world.prey)
        )
        return {
            "on_prey": on_prey,
            "prey_column": prey_column,
            "prey_row": prey_row,
            "own_column": column,
            "own_row": row,
        }

    def scene(self) -> Scene:
        row, column = self.grid.positions[self.world.prey[0, 0]].tolist()
        return Scene(self.grid.dim, self.agent_markers(), [Marker(row, column, "prey")])


def predator_prey(options: PredatorPreyOptions, num_envs: int, device: torch.device) -> PredatorCapture:
    """Predator-capture with perception agents alone (Singh et al., 2019)."""
    team = GridTeamOptions(**options.model_dump(exclude={"nagents"}), nfriendly_P=options.nagents, nfriendly_A=0)
    return PredatorCapture(team, num_envs, device)
