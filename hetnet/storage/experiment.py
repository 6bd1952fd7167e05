"""What makes two runs the same experiment.

The best checkpoint, a sweep's trials, a report's rows and a kept replay buffer all compare `Experiment`s, each by the
parts that bear on it. A setting belongs to `learner` unless it is listed here, so a new one is never overlooked.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from hetnet.settings.config import Config, Settings
from hetnet.settings.groups import OPERATIONAL, ChannelSettings
from hetnet_envs.tasks import TASK_OPTIONS, task_options

_RADIO = {*ChannelSettings.model_fields, "oracle_links"}
_REWARDS = {"mean_ratio", "worst_ratio", "worst_warmup", "split_rewards", "step_cost", "comm_cost"}
_REWARDS |= {"finite_horizon", "reward_terms", "novelty", "constraints", "action_filter"}
_MEASURE = {"info_metrics", "baseline", "best_metric", "eval_episodes", "eval_max_steps", "closing_seconds"}
# The first two only set other sizes. The next two are set on runs of an earlier format, whether they matter or not.
_NO_PART = {"batch_size", "num_epochs", "flat_image_stacks", "free_means", *OPERATIONAL}
_ELSEWHERE = {"env_name", "env_args", "sides", "seed", *_RADIO, *_REWARDS, *_MEASURE, *_NO_PART}


class Source(NamedTuple):
    """Hashes of the user's code and of the other runs that a run reads. Empty where there are none."""

    task: str = ""  # the environment and the opponents
    learner: str = ""  # the classes, the callbacks and `load`


class Experiment(NamedTuple):
    task: Settings  # what is played, and against whom
    radio: Settings
    rewards: Settings  # how the task's rewards become those that are learned from
    learner: Settings
    measure: Settings
    seed: int

    @classmethod
    def of(cls, config: Config, source: Source, reset_options: Mapping[str, Any] | None = None) -> "Experiment":
        """`reset_options` are those of the episodes in question; by default, evaluation's before any callback."""
        reset_options = config.evaluation_options({}) if reset_options is None else reset_options
        played: Settings = {"options": config.env_args, "reset": dict(reset_options)}
        learner = config.model_dump(exclude=_ELSEWHERE) | {"source": source.learner}
        if config.env_name in TASK_OPTIONS:
            options = task_options(config.env_name, config.env_args)
            played = options.as_played(reset_options)
            learner |= options.model_dump(exclude=set(played))
        # Only under sync does the number of workers leave the experiment as it is.
        learner["nprocesses"] = None if config.strategy == "sync" else config.nprocesses
        game = {"env_name": config.env_name, "sides": config.sides, "opponents": config.fixed_opponents}
        rewards = config.model_dump(include=_REWARDS) | {"finite_horizon": config.ends_at_time_limit}
        return cls(
            game | {"played": played, "source": source.task},
            config.model_dump(include=_RADIO),
            rewards,
            learner,
            config.model_dump(include=_MEASURE) | {"evaluates": config.eval_every > 0},
            config.seed,
        )

    def trial_key(self) -> str:
        """Equal if a sweep may take one's result for the other's."""
        return digest(self._asdict())

    def replay_key(self) -> str:
        """Equal if one may learn from the steps that the other has stored."""
        code_of_terms = (
            self.learner["source"] if self.rewards["reward_terms"] or self.rewards["action_filter"] else None
        )
        return digest([self.task, self.radio, self.rewards, code_of_terms])

    def score_key(self) -> str:
        """Equal if two values of `best_metric` can be compared."""
        measure, metric = self.measure, self.measure["best_metric"]
        reductions = {name: how for name, how in measure["info_metrics"].items() if name in metric}
        limits = self.rewards["constraints"], self.rewards["action_filter"], measure["eval_max_steps"]
        return digest([self.task, self.radio, metric, reductions, measure["evaluates"], limits])

    def method(self) -> Settings:
        """What runs on one task must share to be pooled as seeds."""
        return self.radio | self.rewards | self.learner | {"eval_max_steps": self.measure["eval_max_steps"]}


def fingerprint(value: Any) -> str:
    """Equal for equal settings alone. JSON by itself would confuse a tuple with a list, and a key with its text."""

    def distinct(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key if isinstance(key, str) else f"\0{key!r}": distinct(item) for key, item in value.items()}
        if isinstance(value, tuple):
            return {"\0tuple": list(map(distinct, value))}
        return list(map(distinct, value)) if isinstance(value, list) else value

    return json.dumps(distinct(value), sort_keys=True, default=as_json)


def as_json(value: Any) -> Any:
    """JSON's fallback for other types, such as the arrays that callbacks may set as options."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def digest(value: Any) -> str:
    return hashlib.sha256(fingerprint(value).encode()).hexdigest()
