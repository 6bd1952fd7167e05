"""What the adapters of PettingZoo and Gymnasium environments share."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hetnet_envs.adapters.normalizing_wrappers import WrapperStatistics
from hetnet_envs.adapters.opened_envs import OpenedEnvs
from hetnet_envs.interface import TeamEnv
from hetnet_envs.spaces import Space, without_text
from hetnet_envs.support.errors import BadInputError
from hetnet_envs.team import Team


class Adapter(TeamEnv):
    shown: Any  # the environment that is drawn

    def __init__(
        self, team: Team, num_envs: int, opened: OpenedEnvs, device: torch.device, statistics: WrapperStatistics
    ) -> None:
        self.team, self.num_envs, self.opened, self.device, self.statistics = team, num_envs, opened, device, statistics
        self.options: Mapping[str, Any] = {}
        self.reports_success, self._on_cpu = False, device.type == "cpu"
        self.on_ending: Callable[[], None] | None = None  # called when the first environment is done, before its reset
        self._info_names: set[str] = set()

    @abstractmethod
    def declared_spaces(self) -> Iterable[Space]:
        """The observation spaces as the environment gives them."""

    def text_keys(self) -> list[str]:
        """The observations' keys that hold text, and so are left out."""
        spaces = self.opened.call(0, lambda: list(self.declared_spaces()))
        return list(dict.fromkeys(key for space in spaces for key in without_text(space)[1]))

    def set_options(self, options: Mapping[str, Any]) -> None:
        self.options = options

    def _tensor(self, values: NDArray[Any]) -> Tensor:
        return torch.from_numpy(values) if self._on_cpu else torch.from_numpy(values).to(self.device)

    @property
    def draws(self) -> bool:
        return getattr(self.shown, "render_mode", None) == "rgb_array"

    @property
    def can_draw(self) -> bool:
        """Whether it draws, or would if it were made with `render_mode=rgb_array`."""
        return self.draws or "rgb_array" in (self.metadata.get("render_modes") or ())

    @property
    def metadata(self) -> Mapping[str, Any]:
        return getattr(self.shown, "metadata", None) or {}

    def render(self, links: Tensor | None = None) -> NDArray[np.uint8]:
        if not self.draws:
            raise BadInputError("this environment draws itself only with --env_args render_mode=rgb_array")
        return np.array(self.opened.call(0, self._draw), np.uint8)

    def _draw(self) -> Any:
        return self.shown.render()

    def close(self) -> None:
        self.opened.close()
