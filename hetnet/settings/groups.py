"""Every setting, declared once with its type, default, limits and help. A class's docstring titles its group."""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from hetnet.settings.best_metric import parse_best_metric
from hetnet.settings.bounds import Bound, Reduction, checked_constraints, parse_bound
from hetnet.settings.plugins import KINDS, choices
from hetnet.settings.scenario import checked_curriculum, player_name, script_name, teacher_name
from hetnet.system.identity import MAX_ENVS
from hetnet_envs.support.declared import Declared
from hetnet_envs.support.errors import suggest

MAX_WIDTH = 4096
MAX_COUNT = 10**15
MAX_DELAY = 100
SPARE_AGE = 2  # steps for which the last message stands in for lost ones
FILTERED = "action_filtered"  # the metric that says how often `action_filter` steps in
# The settings that are named scalars, so that `--schedule` and callbacks can change them during a run.
TUNABLE = (
    *("lrate", "max_grad_norm", "entr", "value_coeff", "clip_ratio", "gamma", "gae_lambda"),
    *("epsilon", "td_lambda", "target_rate", "mean_ratio", "worst_ratio", "step_cost", "comm_cost", "novelty"),
)


def setting(default: Any, help: str, **limits: Any) -> Any:
    return Field(default, description=help, **limits)


def _plain_data(value: Any) -> Any:
    """Options are saved in YAML and in checkpoints, so they can hold only what both read back."""
    if isinstance(value, dict):
        return {_plain_data(key): _plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain_data, value))
    if hasattr(value, "tolist"):  # NumPy numbers and arrays
        return value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise ValueError("must hold only numbers, text, lists and dictionaries; pass other objects from a factory")


def _as_list(names: Any) -> Any:
    return [] if names is None else [names] if isinstance(names, str) else names


def _known_plugin(name: str, info: ValidationInfo) -> str:
    setting_name = str(info.field_name)
    if name not in (built_in := KINDS[setting_name].built_in) and ":" not in name:
        raise ValueError(f"must be {choices(setting_name)}{suggest(name, built_in)}")
    return name


class TaskSettings(Declared):
    """Environment"""

    env_name: str = setting("predator_capture", "a built-in task, or an outside environment", min_length=1)
    env_args: dict[str, Any] = setting({}, "the environment's options, as key=value")
    classes: dict[str, list[str]] = setting(
        {}, "group agents that share weights, as in scouts=scout_0,scout_1 or scouts='scout_*'"
    )
    sides: dict[str, list[str]] = setting(
        {}, "competing teams, as in red='red_*' blue='blue_*'; messages, shared rewards and success stay within a side"
    )

    _plain = field_validator("env_args")(_plain_data)

    @field_validator("classes", "sides", mode="before")
    @classmethod
    def _split_names(cls, classes: Any) -> Any:
        if not isinstance(classes, dict):
            return classes
        split = {}
        for name, agents in classes.items():
            listed = agents if isinstance(agents, list | tuple) else str(agents).split(",")
            split[name] = [str(agent).strip() for agent in listed]
        return split


class PlaySettings(Declared):
    """Playing the environment"""

    info_metrics: dict[str, Reduction] = setting(
        {}, "metrics to log from the environment's infos, as name=sum, mean, max or last over an episode"
    )
    constraints: dict[str, str] = setting(
        {}, "upper bounds on metrics from the infos, reduced as in info_metrics: violation=mean:0.01"
    )
    action_filter: str | None = setting(
        None, "module:function of (agent, observation, action), which returns the action that is really taken"
    )
    baseline: str | None = setting(
        None, "a controller, module:function, that also plays each evaluation; if unset, one that is imitated"
    )
    curriculum: dict[str, str | int | float] = setting(
        {}, "reset options that change over the run, as name=START:END; 2:6 gives whole numbers, 2.0:6.0 fractions"
    )
    opponents: dict[str, str] = setting(
        {}, "who plays a side, as in blue=random; or self_play, module:function or a run folder"
    )
    pool_size: int = setting(
        10, "self_play: how many earlier policies to keep, spaced evenly over the run", ge=1, le=1000
    )
    max_set_size: int = setting(32, "the most items that a Sequence in an observation may hold", ge=1, le=MAX_WIDTH)
    threaded_envs: bool = setting(False, "step a worker's environments in threads, for a simulator that waits on I/O")

    _curriculum = field_validator("curriculum", mode="before")(checked_curriculum)
    _constraints = field_validator("constraints", mode="before")(checked_constraints)
    _scripts = field_validator("action_filter", "baseline", mode="before")(script_name)

    @property
    def bounds(self) -> dict[str, Bound]:
        return {name: parse_bound(text) for name, text in self.constraints.items()}

    @property
    def reductions(self) -> dict[str, str]:
        """Every metric that is read from the infos, and how it is reduced over an episode."""
        bounded = {name: bound.reduction for name, bound in self.bounds.items()}
        return {**self.info_metrics, **bounded, **({FILTERED: "mean"} if self.action_filter else {})}

    @field_validator("opponents", mode="before")
    @classmethod
    def _name_players(cls, players: Any) -> Any:
        return {side: player_name(who) for side, who in players.items()} if isinstance(players, dict) else players


class ModelSettings(Declared):
    """Model"""

    model: str = setting("hetnet", f"the communication method: {choices('model')}")
    model_args: dict[str, Any] = setting({}, "keyword arguments of a module:Class model, as key=value")
    encoder: str = setting("default", f"the observation encoder: {choices('encoder')}")
    encoder_args: dict[str, Any] = setting({}, "keyword arguments of a module:Class encoder")
    hid_size: int = setting(64, "width of encoders, memory and critic", ge=1, le=MAX_WIDTH)
    encoder_layers: int = setting(1, "linear layers after each encoder", ge=1, le=16)
    activation: Literal["relu", "tanh"] = setting("relu", "the nonlinearity in encoders and the critic")
    memory: Literal["gru", "lstm", "none"] = setting("gru", "each agent's recurrent cell")
    last_action: bool = setting(True, "give each agent its own last action as an input")
    agent_index: bool = setting(False, "give each agent its index in its class as an input, so that roles can differ")
    own_weights: bool = setting(False, "give each agent its own weights, as a class of one")
    comm_passes: int = setting(2, "rounds of messages in each step", ge=1, le=16)
    num_heads: int = setting(4, "attention heads in hetnet and in the critics that use attention", ge=1, le=64)
    head_size: int | None = setting(None, "features of a head; hid_size / num_heads if unset", ge=1, le=MAX_WIDTH)
    residual: bool = setting(True, "skip connections in hetnet; false gives the paper's layers, which have none")
    gated: bool = setting(False, "multiply each HetGAT layer's output by a linear map of the receiver's own features")
    dot_attention: bool = setting(
        False, "add a dot product to HetGAT's attention, so that each receiver can pick a sender of its own"
    )
    use_binary: bool = setting(False, "send each message as msg_dim bits")
    msg_dim: int = setting(16, "bits in a binary message; size of tarmac's keys", ge=1, le=MAX_WIDTH)
    binarizer: Literal["gumbel", "ste"] = setting("gumbel", "straight-through Gumbel-softmax, or a plain threshold")
    comm_action_one: bool = setting(False, "ic3net: agents always talk")
    gate_blocks_hearing: bool = setting(
        False, "ic3net: a closed gate also blocks hearing, and gates start closed, as in its authors' program"
    )
    age_input: bool | None = setting(
        None, "give built-in methods each message's age as an input; if unset, true when messages can be late"
    )
    comm_offsets: bool = setting(False, "give each message its sender's position relative to the receiver")
    critic: str = setting("per_agent", f"the critic: {choices('critic')}")
    critic_args: dict[str, Any] = setting({}, "keyword arguments of a module:Class critic")
    critic_state: bool = setting(False, "the critic also reads the environment's state(), where there is one")
    normalize_observations: bool = setting(False, "scale Box observations by their running mean and deviation")
    image_min_side: int = setting(
        16, "a Box with two sides at least this long is an image, and gets convolutions", ge=1
    )
    random: bool = setting(False, "play uniformly random actions and learn nothing")

    _plain_args = field_validator("model_args", "encoder_args", "critic_args")(_plain_data)
    _known_plugins = field_validator("model", "encoder", "critic")(_known_plugin)


class ChannelSettings(Declared):
    """Channel"""

    comm_range: float | dict[str, float] = setting(-1.0, "reach of a sender, for all or as class=range; -1 is no limit")
    comm_neighbors: int | None = setting(
        None,
        "hear only this many senders in range, the nearest; run time then grows linearly with the team",
        ge=1,
        le=MAX_WIDTH,
    )
    comm_mask_zero: bool = setting(False, "block all messages")
    lossy_comm: bool = setting(False, "noise that grows with distance; needs a finite comm_range")
    min_comm_loss: float = setting(
        0.0, "lossy_comm: least chance that a bit flips or a float message is lost", ge=0, lt=0.5
    )
    max_comm_loss: float = setting(0.3, "lossy_comm: that chance at the edge of the range", gt=0, lt=0.5)
    comm_delay: int | str = setting(
        0, f"steps until a message arrives, up to {MAX_DELAY}; MIN:MAX draws them for each link and step"
    )
    comm_drop: float = setting(0.0, "chance that a packet is lost, at any distance", ge=0, le=1)
    comm_burst: float | None = setting(
        None, "mean length of a run of lost packets; if unset, they are independent", ge=1
    )
    comm_max_age: int | None = setting(
        None,
        f"steps after which a message is forgotten; if unset, the longest delay + {SPARE_AGE}, or 0 with no delay",
        ge=0,
        le=2 * MAX_DELAY,
    )

    @property
    def delays(self) -> tuple[int, int]:
        """The shortest and the longest delay, in steps."""
        bounds = str(self.comm_delay).split(":")
        return int(bounds[0]), int(bounds[-1])

    def places(self, agents: int) -> int:
        """About how many senders an inbox has room for."""
        return min(agents, self.comm_neighbors or agents)

    @property
    def max_age(self) -> int:
        """The age in steps at which a message is last read: 0 if it is read within its step or never."""
        if self.comm_max_age is not None:
            return self.comm_max_age
        return self.delays[1] + SPARE_AGE if self.delays[1] else 0

    @field_validator("comm_delay", mode="before")
    @classmethod
    def _delay_or_span(cls, delay: Any) -> int | str:
        text = ":".join(map(str, delay)) if isinstance(delay, list | tuple) else str(delay)
        found = re.fullmatch(r"\s*([0-9]{1,9})(?:\.0)?\s*(?::\s*([0-9]{1,9})\s*)?", text)
        if not found or not (least := int(found[1])) <= (most := int(found[2] or least)) <= MAX_DELAY:
            raise ValueError(f"must be a whole number of steps from 0 to {MAX_DELAY}, or MIN:MAX with the lesser first")
        return most if least == most else f"{least}:{most}"

    @field_validator("comm_range")
    @classmethod
    def _distances(cls, reach: float | dict[str, float]) -> float | dict[str, float]:
        if any(value < 0 and value != -1 for value in (reach.values() if isinstance(reach, dict) else [reach])):
            raise ValueError("must be at least 0, or -1 for no limit")
        return reach


class EarlierFormats(Declared):
    """What the weights of a run from format 1 or 2 have learned to expect. They are no flags: a migration sets them."""

    comm_divisor: Literal["living", "talkers"] = "living"  # with "talkers", CommNet averages over those it hears
    normalize_images: bool = True  # if false, an image is scaled by its Box's bounds
    flat_image_stacks: bool = False  # a stack of frames goes through no convolutions
    oracle_links: bool = False  # an agent is told who is alive and in range, which no robot knows
    free_means: bool = False  # no loss holds the mean of a Box action within its bounds


class ActorSettings(ChannelSettings, ModelSettings, EarlierFormats):
    """All that acting needs."""

    @property
    def sparse(self) -> bool:
        """Whether inboxes list the nearest senders, and not the whole team."""
        return self.comm_neighbors is not None or self.comm_offsets


class LearningSettings(Declared):
    """Learning"""

    algo: str = setting("ppo", f"the learning algorithm: {choices('algo')}")
    algo_args: dict[str, Any] = setting({}, "the algorithm's keyword arguments")
    optimizer: Literal["adam", "soap", "rmsprop", "sgd"] = setting("adam", "the optimizer")
    lrate: float = setting(3e-3, "learning rate at the start", gt=0, le=100)
    lr_schedule: Literal["constant", "linear", "cosine", "inverse_power"] | None = setting(
        None, "how the learning rate falls; if unset, linearly to 0 (a custom trainer's is left alone)"
    )
    warmup: float = setting(
        0.0, "the share of the run in which only the critic learns; the rate then rises for as long again", ge=0, le=0.5
    )
    schedule: dict[str, str | int | float] = setting(
        {}, "values that change over the run, as in lrate=3e-3:0 or beta=0:1; see docs/extending.md"
    )
    gamma: float = setting(0.9, "discount; 1 implies finite_horizon", ge=0, le=1)
    finite_horizon: bool = setting(
        False, "treat a time limit as a termination, and give the critic the time; true by default with sides"
    )
    gae_lambda: float | None = setting(
        0.9, "lambda of generalized advantage estimation; imitate unsets it, for 0.97 with Box actions", ge=0, le=1
    )
    detach_gap: int | None = setting(
        None, "truncate backpropagation through time to this many steps; if unset, to the rollout", ge=1
    )
    entr: float = setting(0.01, "weight of the entropy bonus", ge=0)
    entr_final: float | None = setting(None, "entr at the end, reached linearly; constant if unset", ge=0)
    min_entropy: float = setting(
        0.0, "raise entr while discrete actions have less than this share of their first entropy; it fades", ge=0, le=1
    )
    value_coeff: float = setting(0.5, "weight of the value loss", ge=0)
    mean_ratio: float = setting(0.0, "0 learns from each agent's own reward, 1 from the team's mean", ge=0, le=1)
    worst_ratio: float = setting(0.0, "after mean_ratio, the weight of the team's lowest reward", ge=0, le=1)
    worst_warmup: float = setting(0.0, "the share of the run over which worst_ratio rises from 0", ge=0, le=1)
    split_rewards: bool = setting(False, "divide a reward among same-class neighbours that are rewarded at one step")
    step_cost: float = setting(0.0, "a penalty for each step; logged returns leave it out", ge=0)
    comm_cost: float = setting(0.0, "a penalty for each bit that an agent sends; logged returns leave it out", ge=0)
    novelty: float = setting(
        0.0, "a bonus for rare observations, relative to the size of the rewards; it fades out early in the run", ge=0
    )
    reward_terms: list[str] = setting([], "hetnet.RewardTerm classes that reshape the rewards, as module:Class")
    clip_ratio: float = setting(0.2, "PPO's clipping range", gt=0)
    max_kl: float = setting(
        0.0, "lower the learning rate while a batch moves the policy by more than this KL; 0 never does", ge=0
    )
    ppo_epochs: int = setting(1, "passes over a batch, in PPO and in Q-learning with no replay buffer", ge=1, le=100)
    minibatches: int = setting(4, "minibatches, and so updates, in each pass", ge=1, le=1024)
    replay_steps: int = setting(
        0, "steps in the replay buffer, over all workers; 0 learns from fresh rollouts", ge=0, le=10**10
    )
    replay_batch: int = setting(
        256, "steps sampled from the replay buffer for an update, in segments of rollout_steps", ge=1, le=10**8
    )
    replay_updates: int = setting(1, "updates from the replay buffer for each collected batch", ge=1, le=10**5)
    target_rate: float = setting(0.01, "how far the target networks move at each update (Polyak's tau)", gt=0, le=1)
    td_lambda: float = setting(0.7, "lambda of the TD(lambda) targets of Q-values; 0 is one-step TD", ge=0, le=1)
    epsilon: float = setting(
        1.0, "at the start, the chance of a random action, or the deviation of DDPG's noise", ge=0, le=1
    )
    epsilon_final: float = setting(0.05, "the value that epsilon falls to, linearly", ge=0, le=1)
    epsilon_share: float = setting(0.2, "the share of the run over which epsilon falls", gt=0, le=1)
    max_grad_norm: float = setting(1.0, "clip the gradient to this norm; 0 is no clipping", ge=0)
    precision: Literal["fp32", "bf16", "auto"] = setting(
        "fp32", "precision of hidden layers' matrix products; auto is bf16 where a short timing shows it faster"
    )

    _plain_algo_args = field_validator("algo_args")(_plain_data)
    _known_algo = field_validator("algo")(_known_plugin)
    _schedule = field_validator("schedule", mode="before")(checked_curriculum)
    _listed_terms = field_validator("reward_terms", mode="before")(_as_list)

    @property
    def ends_at_time_limit(self) -> bool:
        """Whether a time limit is a termination. With no discount it must be, or returns would be infinite."""
        return self.finite_horizon or self.gamma == 1


class SizeSettings(Declared):
    """Size of the run"""

    num_envs: int = setting(512, "parallel environments, over all workers", ge=1, le=MAX_ENVS)
    rollout_steps: int = setting(8, "steps of each environment in a batch", ge=1, le=100_000)
    stagger: bool = setting(False, "restart some of the first episodes early, so that they do not all run in phase")
    total_steps: int = setting(1_000_000, "environment steps in the run; schedules follow it", ge=1, le=MAX_COUNT)
    epoch_size: int = setting(10, "batches in an epoch; metrics are written once an epoch", ge=1, le=10**9)
    batch_size: int | None = setting(None, "steps for each worker in a batch; replaces num_envs", ge=1, le=10**9)
    num_epochs: int | None = setting(None, "epochs; sets total_steps", ge=1, le=10**9)
    max_minutes: float | None = setting(None, "evaluate, save and stop after this long, with status 0", gt=0)


class WorkerSettings(Declared):
    """Workers"""

    nprocesses: int = setting(8, "workers on each machine; by default no more than the usable CPUs", ge=1, le=1024)
    strategy: Literal["sync", "hogwild", "downpour", "warehouse"] = setting("sync", "how workers combine updates")
    device: str = setting("cpu", "cpu, cuda:N, or cuda, which spreads workers over the visible GPUs")
    seed: int = setting(0, "the seed of the run; -1 draws one and records it", ge=-1, le=2**63 - 1)
    n_push: int = setting(1, "downpour: updates between pushes", ge=1)
    n_pull: int = setting(1, "downpour: updates between pulls", ge=1)
    versions: int = setting(8, "warehouse strategy: versions of the weights that the server keeps", ge=1, le=1024)
    average_every: int = setting(100, "warehouse: versions between averagings of the replicas", ge=1)
    worker_timeout: float = setting(
        300, "seconds of silence before a worker is replaced; 0 is no limit", ge=0, le=10**7
    )
    max_restarts: int = setting(10, "failed workers to replace before the run ends", ge=0)
    worker_max_memory_mb: float | None = setting(None, "retire a worker whose resident memory passes this", gt=0)
    worker_max_batches: int | None = setting(None, "retire a worker after this many batches", ge=1)

    @field_validator("device")
    @classmethod
    def _known_device(cls, name: str) -> str:
        if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
            raise ValueError("must be cpu, cuda or cuda:N")
        return name


class RunSettings(Declared):
    """Run folder and evaluation"""

    run_dir: str | None = setting(None, "where the run is written; a new folder under runs/ if unset", min_length=1)
    resume: str | None = setting(None, "a run folder to carry on, or auto for run_dir if it holds a run", min_length=1)
    load: str | None = setting(None, "start from the weights of this checkpoint or run folder", min_length=1)
    imitate: str | None = setting(
        None, "start from a clone of a controller (module:function), of an evaluate --dump file or of a Minari dataset"
    )
    partners: list[str] = setting(
        [], "frozen teammates for half of the training episodes: run folders, self_play, module:function or random"
    )
    trust_code: bool = setting(False, "import the Python modules that a saved run names")
    callbacks: list[str] = setting([], "hetnet.Callback classes, as module:Class")
    save_every: int = setting(10, "epochs between checkpoints; 0 saves only at the end", ge=0)
    keep_checkpoints: int = setting(3, "newest checkpoints to keep, besides the best", ge=1)
    eval_every: int = setting(10, "epochs between evaluations, with one more at the end; 0 for none", ge=0)
    eval_episodes: int = setting(500, "fresh episodes in each evaluation", ge=1, le=10**7)
    closing_seconds: float = setting(
        0.0,
        "seconds that the last evaluation may add to narrow its confidence interval; unset, 0 with eval_episodes",
        ge=0,
    )
    eval_max_steps: int = setting(10_000, "truncate an evaluation episode that has not ended by then", ge=1)
    best_metric: str = setting("team_return", "picks the best checkpoint: any logged metric, as NAME:max or NAME:min")
    video_frames: int = setting(
        50, "the most frames in TensorBoard's recording of the trained team; 0 for none", ge=0, le=1000
    )
    wandb_project: str | None = setting(None, "mirror the metrics to this Weights & Biases project", min_length=1)

    @field_validator("best_metric")
    @classmethod
    def _has_direction(cls, text: str) -> str:
        parse_best_metric(text)
        return text

    @field_validator("partners", mode="before")
    @classmethod
    def _name_partners(cls, players: Any) -> Any:
        return list(map(player_name, players if isinstance(players, list | tuple) else filter(None, [players])))

    _teacher = field_validator("imitate", mode="before")(teacher_name)
    _listed_callbacks = field_validator("callbacks", mode="before")(_as_list)

    @field_validator("run_dir", "resume", "load", mode="before")
    @classmethod
    def _as_text(cls, path: Any) -> Any:
        named = isinstance(path, Path) or (type(path) in (str, int) and path != "")  # YAML reads 2026 as a number
        return str(Path(str(path)).expanduser()) if named else path


GROUPS = (
    TaskSettings,
    PlaySettings,
    ModelSettings,
    ChannelSettings,
    LearningSettings,
    SizeSettings,
    WorkerSettings,
    RunSettings,
)

# These say how a run is carried out and watched, not what is trained.
OPERATIONAL = (
    "nprocesses",
    "device",
    "worker_timeout",
    "max_restarts",
    "worker_max_memory_mb",
    "worker_max_batches",
    "run_dir",
    "resume",
    "trust_code",
    "save_every",
    "keep_checkpoints",
    "eval_every",
    "best_metric",
    "closing_seconds",
    "video_frames",
    "wandb_project",
    "info_metrics",
    "baseline",
    "threaded_envs",
)
