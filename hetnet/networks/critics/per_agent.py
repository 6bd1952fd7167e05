"""One value for each agent, from the state node beside its own features (Seraj et al., 2022)."""

from hetnet.networks.critics.per_class import PerClassCritic


class PerAgentCritic(PerClassCritic):
    value_of = "agent"
