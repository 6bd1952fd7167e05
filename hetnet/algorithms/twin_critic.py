"""What MASAC and MADDPG share: twin critics of Box actions, with target networks and a replay buffer."""

from typing import Any

from torch import Tensor

from hetnet.algorithms.losses import value_loss
from hetnet.algorithms.off_policy import OffPolicy
from hetnet.algorithms.segments import Segment
from hetnet.algorithms.targets import Target, frozen
from hetnet.networks.actor import Outputs
from hetnet.networks.critics.twin_critics import JointTwinCritics, OwnTwinCritics
from hetnet.networks.heads import HUGE
from hetnet.settings.config import Config
from hetnet_envs.spaces import ActionLayout
from hetnet_envs.team import Team


class TwinCritic(OffPolicy):
    value_of = "team"

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        kind = JointTwinCritics if self.value_of == "team" else OwnTwinCritics
        self.critic: JointTwinCritics | OwnTwinCritics = kind(self.actor.team, self.settings, self.actor.make_encoder)
        self.target_critic = Target(self.critic)
        self.reads_state = isinstance(self.critic, JointTwinCritics) and self.critic.view.reads_state

    @classmethod
    def refusal(cls, team: Team, settings: Config) -> str | None:
        for kind in team.classes:
            layout, acts = ActionLayout(kind.action_space), f"class {kind.name} acts in {kind.action_space}"
            if layout.choices:
                return f"needs Box actions, but {acts}; use --algo {'ppo' if layout.low else 'qmix or ppo'}"
            if max(map(abs, layout.low + layout.high)) >= HUGE:
                return f"squashes actions into their bounds, but {acts}; give the Box bounds, or use --algo ppo"
        return None if settings.replay_steps else "needs replay, but replay_steps is 0; raise it, or use --algo ppo"

    def critic_terms(
        self, segment: Segment, outputs: Outputs | None, target: Tensor
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The critics' losses and metrics. Each of the two learns (Q(s, a) - G)^2 / 2 on the actions taken."""
        values = self.critic(segment.inputs.observation, segment.elapsed, segment.samples)
        losses = {"value_loss": value_loss(values, target).sum(0)}
        if outputs:
            losses |= self.method_losses(segment, outputs, values[0], target)
        return losses, self.metrics(values[0], target)

    def action_values(self, segment: Segment, actions: list[Tensor]) -> Tensor:
        """Both critics' values of these actions, with a gradient for the actions alone."""
        with frozen(self.critic.parameters()):
            values: Tensor = self.critic(segment.inputs.observation, segment.elapsed, actions)
        return values

    def min_target_values(self, segment: Segment, actions: list[Tensor]) -> Tensor:
        """The lesser of the two target critics' values, at all frames."""
        values: Tensor = self.target_critic.network(*segment.frames(), actions)
        return values.amin(0)
