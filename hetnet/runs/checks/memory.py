"""Refusing a run that cannot fit in memory, before anything large is made."""

import math
from typing import NamedTuple

import torch
from gymnasium import spaces
from torch import nn

from hetnet.algorithms.algorithm import Algorithm
from hetnet.algorithms.optimizers.choices import OPTIMIZERS
from hetnet.communication.methods.hetnet import HetNet, head_size
from hetnet.evaluation.sizing import env_bytes, envs_at_once
from hetnet.networks.critics.critic import MAX_STATE_SIZE
from hetnet.networks.set_encoder import pieces
from hetnet.runs.assembly import Plugins, assemble, find_plugins
from hetnet.settings.config import Config
from hetnet.settings.plugins import KINDS, users_own
from hetnet.system.errors import BadInputError
from hetnet.system.resources import GIGABYTE, machine_count, usable_address_space, usable_memory
from hetnet_envs.interface import Observation
from hetnet_envs.spaces import leaves
from hetnet_envs.support.records import tensors_of
from hetnet_envs.tasks import TASKS, task_options
from hetnet_envs.team import Team

PROCESS_BYTES = 60 * 2**20  # of a worker, beyond what it shares with the fork server
MASTER_BYTES = 200 * 2**20  # of the libraries and threads that the master has yet to load
RELATION_BYTES = 10_000  # of the Python objects behind each pair of classes in a HetGAT layer
SMALL_NETWORK = 4 * 10**6  # parameters, roughly


class Need(NamedTuple):
    what: str
    remedy: str  # the settings that it grows with
    in_each_worker: float = 0.0
    in_master: float = 0.0  # beside its share as a worker
    on_host: bool = False  # it lies in the CPU's memory, whatever the device


def require_memory_for_task(config: Config) -> None:
    """Check a built-in task's tables, before the task is built."""
    _require(config, [_tables(config)])


def require_memory(
    config: Config, team: Team, plugins: Plugins, networks: nn.Module | None = None, replay: float = 0
) -> None:
    """Without `networks`, their size is estimated. `replay` is the bytes of all workers' replay buffers."""
    relations = len(team.classes) ** 2 * config.comm_passes if issubclass(plugins.model, HetNet) else 0
    if networks is None:  # a bound first, since with many classes even empty networks take minutes to build
        sent = config.msg_dim if config.use_binary else min(config.hid_size, config.num_heads * head_size(config))
        _require_with(config, team, plugins, 4 * relations * sent * config.num_heads * head_size(config), relations, 0)
        if not _may_be_large(config, team):
            return
        networks = _empty_networks(config, team)
    _require_with(config, team, plugins, sum(4 * param.numel() for param in networks.parameters()), relations, replay)


def _require_with(config: Config, team: Team, plugins: Plugins, weights: int, relations: int, replay: float) -> None:
    per_step, recorded = _step_bytes(config, team, plugins)
    workers = config.nprocesses * machine_count()
    steps = math.ceil(config.num_envs / workers) * config.rollout_steps
    in_graph = 1 if plugins.algo.keeps_graph else max(1 / config.minibatches, 1 / config.rollout_steps)
    drawn = math.ceil(config.replay_batch / workers) if config.replay_steps else 0
    evaluated = min(config.eval_episodes, envs_at_once(config, team)) if config.eval_every else 0
    state, lockstep = OPTIMIZERS[config.optimizer].state_size, config.strategy == "sync"
    # A worker has the weights, their gradient, and both as flat vectors. The master also has the shared rows, the
    # optimizer's state, and a checkpoint in the making.
    in_worker = 4 if lockstep else 10 + state
    in_master = config.nprocesses * (1 if lockstep else 4 + 2 * state) + state + 2 * (1 + state)
    sizes = "hid_size or comm_passes"
    if config.own_weights:
        sizes += ", or use agent_index in the place of own_weights"
    needs = [
        _tables(config),
        Need("the networks", sizes, weights * in_worker, weights * in_master),
        Need("the networks' modules", sizes, relations * RELATION_BYTES, relations * RELATION_BYTES, on_host=True),
        Need("the rollouts", "num_envs or rollout_steps", steps * (recorded + per_step * in_graph)),
        # On its way into a checkpoint it is copied, sent and written, and a resumed run holds the last one.
        Need("the replay buffer", "replay_steps", 3 * replay / workers, 3 * replay, on_host=True),
        Need("an update from the replay buffer", "replay_batch", drawn * (recorded + per_step)),
        Need("evaluation", "eval_episodes", in_master=evaluated * max(per_step / 2, env_bytes(config, team))),
    ]
    _require(config, needs)


@torch.no_grad()
def replay_bytes(algorithm: Algorithm, observation: Observation) -> float:
    """The size of all workers' full replay buffers, estimated from one step of acting."""
    if algorithm.segment_buffer is None:
        return 0
    actor, settings, envs = algorithm.actor, algorithm.settings, len(observation.new_life)
    decision = actor.act(observation, actor.initial_memory(envs))
    memory = decision.memory._replace(hidden=actor.without_unread_memory(decision.memory.hidden))
    ends = 1 if settings.ends_at_time_limit or settings.rollout_steps == 1 else 2
    step = _bytes(decision.inputs, decision.samples) + 16 * observation.new_life.numel()
    segment = settings.rollout_steps * step + _bytes(memory.hidden) + ends * _bytes(observation, memory)
    return segment / envs * min(settings.replay_steps, settings.total_steps) / settings.rollout_steps


def _bytes(*records: object) -> int:
    return sum(tensor.nbytes for tensor in tensors_of(records))


def _tables(config: Config) -> Need:
    if config.env_name not in TASKS:
        return Need("the task's tables", "")
    options, envs = task_options(config.env_name, config.env_args), math.ceil(config.num_envs / config.nprocesses)
    tables, boards = options.table_bytes(), envs * options.env_bytes()
    remedy = "dim or vision" if tables >= boards else "num_envs or the size of the map"
    return Need("the task's tables", remedy, tables + boards, tables if config.eval_every else 0)


def _may_be_large(config: Config, team: Team) -> bool:
    """Small networks can simply be built. The meta device imports torch's compiler, which takes seconds."""
    width = max(config.hid_size, config.num_heads * (config.head_size or 0), config.msg_dim)
    layers = len(team.classes) ** 2 * (config.comm_passes + config.encoder_layers + 8)
    ends = [space for kind in team.classes for space in (kind.observation_space, kind.action_space)]
    return width * (width * layers + sum(map(spaces.flatdim, ends))) > SMALL_NETWORK


def _empty_networks(config: Config, team: Team) -> nn.Module:
    """On the meta device, which holds no data. Plain parts stand in for a user's, which may not work there."""
    plain = {name: Config.model_fields[name].default for name in KINDS} | {"model": "independent"}
    stand_ins = {name: plain[name] for name in users_own(config) if name in plain}
    if "algo" in stand_ins:
        config = config.replace(replay_steps=0)
    config = config.replace(
        **stand_ins, **{f"{name}_args": {} for name in stand_ins}, lossy_comm=False, reward_terms=[]
    )
    with torch.device("meta"):
        return assemble(team, find_plugins(config), config)


def _step_bytes(config: Config, team: Team, plugins: Plugins) -> tuple[int, int]:
    """The bytes for one step of one environment: of its autograd graph, and of what the rollout stores."""
    agents, width = len(team.agents), max(config.hid_size, config.num_heads * (config.head_size or 0))
    observed = sum(len(kind.agents) * spaces.flatdim(kind.observation_space) for kind in team.classes)
    if team.state_space is not None and config.critic_state and spaces.flatdim(team.state_space) <= MAX_STATE_SIZE:
        observed += spaces.flatdim(team.state_space)
    pair_size = width if config.use_binary and config.lossy_comm else plugins.model.pair_size(config)
    places, history = config.places(agents), 0
    if config.sparse and pair_size:  # each receiver has its own list, and with a delay merges those of earlier steps
        pair_size += 4 * width + places * (config.max_age + 2) ** 2 // config.rollout_steps * bool(config.max_age)
    if config.max_age and pair_size:  # each receiver has its own list, and each step its own copy of the history
        pair_size += 3 * width
        history = agents * (width * config.comm_passes * len(team.classes) + places) * (config.max_age + 1)
    pairs = agents * places * pair_size * config.comm_passes
    graph = agents * width * (16 + 5 * config.comm_passes) + pairs + 2 * observed
    leaves_by_class = [(len(kind.agents), leaves(kind.observation_space)) for kind in team.classes]
    graph += (
        8
        * width
        * sum(
            n * getattr(piece, "limit", 0)
            for n, parts in leaves_by_class
            for leaf in parts
            for piece in pieces(leaf).values()
        )
    )  # sets
    # A recorded batch has a workspace, beside the memory in which it first ran.
    return 4 * graph, 4 * (6 * observed + 8 * agents * width + 3 * history)


def _require(config: Config, needs: list[Need]) -> None:
    workers = config.nprocesses
    if config.device != "cpu":
        gpus = min(workers, torch.cuda.device_count()) if config.device == "cuda" else 1
        room = gpus * torch.cuda.get_device_properties(config.device).total_memory
        _compare([need._replace(in_master=0) for need in needs if not need.on_host], workers, room, "of GPU memory")
        needs = [need for need in needs if need.on_host]
    needs = [*needs, Need("the processes", "nprocesses", PROCESS_BYTES, MASTER_BYTES)]
    _compare(needs, 1, usable_address_space(), "in one process under ulimit")
    _compare(needs, workers, usable_memory(), "of memory")


def _compare(needs: list[Need], workers: int, available: float, place: str) -> None:
    sizes = {need: workers * need.in_each_worker + need.in_master for need in needs}
    if (total := sum(sizes.values())) > available:
        largest = max(sizes, key=sizes.__getitem__)
        raise BadInputError(
            f"the run needs about {total / GIGABYTE:,.1f} GB {place}, but {available / GIGABYTE:,.1f} GB is available; "
            f"{sizes[largest] / GIGABYTE:,.1f} GB of it is for {largest.what}, so lower {largest.remedy}"
        )
