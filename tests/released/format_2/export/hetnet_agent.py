"""One agent of an exported hetnet team. It needs NumPy and ONNX Runtime.

agent = Agent(FOLDER, NAME)
agent.reset()                      # at the start of an episode
agent.observe(observation, info)   # then, on each step:
for _ in range(agent.rounds):
    radio.broadcast(agent.send())
    agent.receive(radio.heard())
action = agent.act(greedy=True)

With a delay, also pass on what has come in just before send(). With none, heard() must wait for this round's packets.
"""

from collections import Counter
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from collections.abc import Callable, Mapping
from collections.abc import Iterable
from collections.abc import Iterator, Mapping
from collections.abc import Mapping
from functools import partial
from numpy.typing import NDArray
from pathlib import Path
from typing import Any
from typing import Any, NamedTuple
from typing import NamedTuple
import binascii
import json
import math
import numpy as np
import onnxruntime
import struct
import warnings
import zlib


# ---- Observations, masks and actions, for spaces that are given as a manifest's plain data.

SpaceData = Mapping[str, Any]
LARGEST_FLOAT = float(np.finfo(np.float32).max)


def _members(space: SpaceData) -> list[tuple[Any, SpaceData]] | None:
    """The keys and spaces inside a Dict or a Tuple."""
    if "spaces" not in space:
        return None
    return list(enumerate(space["spaces"]) if space["type"] == "Tuple" else space["spaces"])


def _shape(leaf: SpaceData) -> tuple[int, ...]:
    if leaf["type"] == "MultiBinary":
        return tuple(np.ravel(leaf["n"]).tolist())
    return tuple(leaf["shape"]) if leaf["type"] == "Box" else np.shape(leaf.get("nvec", 0))


def choices(space: SpaceData) -> list[int]:
    """The number of options of each discrete choice."""
    if (members := _members(space)) is not None:
        return [options for _, member in members for options in choices(member)]
    if space["type"] in ("Box", "MultiBinary"):
        return [] if space["type"] == "Box" else [2] * math.prod(_shape(space))
    return [space["n"]] if space["type"] == "Discrete" else np.ravel(space["nvec"]).tolist()


def flatten(space: SpaceData, value: Any) -> NDArray[Any]:
    """As `gymnasium.spaces.flatten`, but a value that does not fit is an error."""
    if (members := _members(space)) is not None:
        return np.concatenate([flatten(member, value[key]) for key, member in members])
    if space["type"] == "Sequence":
        return _padded(space, _unstacked(space["item"], value) if space["stack"] else list(value))
    numbers, shape = np.asarray(value, np.float64), _shape(space)
    if numbers.shape != shape and not numbers.size == math.prod(shape) == 1:
        raise ValueError(f"its shape is {numbers.shape}, but its space has {shape}")
    if not np.vdot(numbers, numbers) <= LARGEST_FLOAT**2:
        raise ValueError("it holds NaN or infinity")
    if space["type"] in ("Box", "MultiBinary"):
        return numbers.ravel()
    indices = (numbers.reshape(shape) - space["start"]).ravel().astype(int)
    codes = [np.arange(options) == index for options, index in zip(choices(space), indices, strict=True)]
    if not all(code.any() for code in codes):
        raise ValueError(f"{value!r} is outside its {space['type']} space")
    return np.concatenate(codes)


def _unstacked(item: SpaceData, stacked: Any) -> list[Any]:
    if (members := _members(item)) is None:
        return list(stacked)
    columns = [_unstacked(member, stacked[key]) for key, member in members]
    return [dict(zip(dict(members), row, strict=True)) for row in zip(*columns, strict=True)]


def _flat_size(space: SpaceData) -> int:
    if (members := _members(space)) is not None:
        return sum(_flat_size(member) for _, member in members)
    return math.prod(_shape(space)) if space["type"] in ("Box", "MultiBinary") else sum(choices(space))


def _padded(space: SpaceData, items: list[Any]) -> NDArray[Any]:
    """`limit` rows: 1 and an item, or all zeros."""
    if len(items) > space["limit"]:
        raise ValueError(f"it has a set of {len(items)} items, but the export's max_set_size is {space['limit']}")
    rows = np.zeros((space["limit"], 1 + _flat_size(space["item"])))
    for row, item in zip(rows, items, strict=False):
        row[0], row[1:] = 1, flatten(space["item"], item)
    return rows.ravel()


def allowed_options(space: SpaceData, mask: Any) -> list[bool]:
    """A flag for each option, from a mask that is flat or in the form that Gymnasium's `sample` takes."""
    if mask is None or space["type"] == "Box":
        return [True] * sum(choices(space))
    members = _members(space) or []
    if space["type"] == "Dict" and isinstance(mask, Mapping):
        return [flag for key, member in members for flag in allowed_options(member, mask.get(key))]
    if space["type"] == "Tuple" and isinstance(mask, tuple | list) and len(mask) == len(members):
        return [flag for key, member in members for flag in allowed_options(member, mask[key])]
    if space["type"] == "MultiBinary" and np.size(mask) == len(choices(space)):
        return [flag for forced in np.ravel(mask) for flag in (forced != 1, forced != 0)]  # 2 leaves the choice free
    if isinstance(mask, tuple | list) and not np.isscalar(mask[0]):
        return [flag for part in mask for flag in allowed_options({"type": "Discrete"}, part)]
    return list(np.ravel(mask) != 0)


def build_action(space: SpaceData, indices: Iterator[float], numbers: Iterator[float]) -> Any:
    """The member of the space with these discrete choices, counted from 0, and these Box numbers."""
    if space["type"] == "Discrete":
        return int(next(indices)) + space["start"]
    if (members := _members(space)) is not None:
        parts = {key: build_action(member, indices, numbers) for key, member in members}
        return parts if space["type"] == "Dict" else tuple(parts.values())
    shape, dtype = _shape(space), np.dtype(space.get("dtype", "int8"))
    values = np.fromiter(numbers if space["type"] == "Box" else indices, np.float64, math.prod(shape)).reshape(shape)
    if space["type"] != "Box":
        return np.asarray(values + space.get("start", 0), dtype)
    whole = values if dtype.kind == "f" else values.round().clip(-(2**62), 2**62)
    return np.asarray(np.clip(whole, np.array(space["low"], float), np.array(space["high"], float)), dtype)


# ---- Packets: a header of 16 bytes, then the messages of one round or of several.

HEADER = struct.Struct("<IHHHIH")  # policy, sender, a bit for each round, episode, step, checksum
CHECKSUM_AT = HEADER.size - 2
EPISODES, STEPS = 2**16, 2**32  # both counters wrap
MOST_ROUNDS = 16
POSITION = struct.Struct("<3f")
FLOAT = np.dtype("<f4")
# The last byte of each float32 that is finite and under 2^21 in size. A larger one could outweigh an action mask.
MODEST = bytes(byte for byte in range(256) if byte & 0x7F < 0x4A)


class BadPacket(Exception):
    """Its text is the name under which it is counted."""


class Packet(NamedTuple):
    sender: int
    episode: int
    step: int
    bodies: dict[int, bytes]  # by round, in order
    position: bytes = b""  # the sender's, as three float32, if agents hear only their nearest


class PacketFormat:
    def __init__(self, manifest: Mapping[str, Any]) -> None:
        self.policy, self.rounds = manifest["policy"], manifest["rounds"]
        self._position_size = POSITION.size if "neighbors" in manifest else 0
        # For each sender, the classes that get a part of their own in an addressed round.
        self._addresses = [manifest["classes"][agent["class"]]["addresses"] for agent in manifest["agents"]]
        self._sizes = [[_body_size(form, len(to)) for form in self.rounds] for to in self._addresses]

    def to_body(self, round: int, message: NDArray[Any]) -> bytes:
        if self.rounds[round]["binary"]:
            return np.packbits(message > 0.5).tobytes()
        body = np.asarray(message, FLOAT).tobytes()
        if not _is_modest(body):
            warnings.warn("a message holds NaN or a number of 2^21 or more, so nobody will read it", stacklevel=1)
        return body

    def part(self, packet: Packet, round: int, receiving_class: int) -> NDArray[Any]:
        form, body = self.rounds[round], packet.bodies[round]
        width = form["width"]
        start = width * self._addresses[packet.sender].index(receiving_class) if form["addressed"] else 0
        if form["binary"]:
            return np.unpackbits(np.frombuffer(body, np.uint8))[start : start + width]
        return np.frombuffer(body, FLOAT, width, 4 * start)

    def pack(self, packet: Packet) -> bytes:
        rounds, body = sum(1 << round for round in packet.bodies), b"".join([packet.position, *packet.bodies.values()])
        fields = self.policy, packet.sender, rounds, packet.episode % EPISODES, packet.step % STEPS
        return HEADER.pack(*fields, _checksum(HEADER.pack(*fields, 0), body)) + body

    def unpack(self, data: bytes, receiver: int) -> Packet:
        if len(data) < HEADER.size:
            raise BadPacket("damaged")
        (policy, sender, rounds, episode, step, checksum), body = HEADER.unpack_from(data), data[HEADER.size :]
        if policy != self.policy:
            raise BadPacket("foreign")
        if sender == receiver:
            raise BadPacket("own")
        if checksum != _checksum(data, body) or sender >= len(self._sizes) or not 0 < rounds < 1 << len(self.rounds):
            raise BadPacket("damaged")
        bodies, start, position = {}, self._position_size, body[: self._position_size]
        for round, size in enumerate(self._sizes[sender]):
            if rounds >> round & 1:
                bodies[round], start = body[start : start + size], start + size
        if start != len(body):
            raise BadPacket("damaged")
        for round, numbers in bodies.items():
            if not self.rounds[round]["binary"] and not _is_modest(numbers):
                raise BadPacket("not_finite")
        if position and not all(map(math.isfinite, POSITION.unpack(position))):
            raise BadPacket("not_finite")
        return Packet(sender, episode, step, bodies, position)


def _is_modest(floats: bytes) -> bool:
    return not floats[3::4].translate(None, MODEST)


def _checksum(header: bytes, body: bytes) -> int:
    return binascii.crc_hqx(header[:CHECKSUM_AT] + body, 0xFFFF)


def _body_size(form: Mapping[str, Any], addresses: int) -> int:
    count: int = form["width"] * (addresses if form["addressed"] else 1)
    return (count + 7) // 8 if form["binary"] else 4 * count


# ---- The packets that an agent holds, and the team's clock, by which it tells their age.

def _lead(theirs: int, mine: int, wrap: int) -> int:
    return (theirs - mine + wrap // 2) % wrap - wrap // 2


class Held(NamedTuple):
    sent_at: int  # in the receiver's own count of its steps, which never jumps
    packet: Packet


class Mailbox:
    """No clock is shared. An agent that finds a teammate a whole step ahead takes on its episode and step."""

    def __init__(self, least_delay: int, max_age: int) -> None:
        self.least_delay, self.max_age = least_delay, max_age
        self.episode, self.step = 0, -1
        self._now = self._born = 0
        self._held: dict[tuple[int, ...], Held] = {}

    def begin_episode(self) -> None:
        if self.step >= 0:
            self.episode, self.step, self._held = self.episode + 1, -1, {}

    def begin_step(self, new_life: bool) -> None:
        self.step, self._now = self.step + 1, self._now + 1
        if new_life:
            self._born = self._now
        self._held = {key: held for key, held in self._held.items() if self._is_live(held.sent_at)}

    def put(self, packet: Packet, rounds_behind: int) -> None:
        """The agent is done with `rounds_behind` of this step's rounds, so their next packets are no step ahead."""
        episodes_ahead, first_round = _lead(packet.episode, self.episode, EPISODES), min(packet.bodies)
        if episodes_ahead < 0:
            raise BadPacket("stale")
        their_present = packet.step - (first_round < rounds_behind)
        if episodes_ahead or _lead(their_present, self.step, STEPS) > 0:
            self.episode, self.step = packet.episode, their_present
        sent_at = self._now + _lead(packet.step, self.step, STEPS)
        if not self._is_live(sent_at):
            raise BadPacket("stale")
        if (key := (packet.sender, packet.episode, packet.step, first_round)) in self._held:
            raise BadPacket("repeated")
        self._held[key] = Held(sent_at, packet)

    def read(self, round: int) -> Iterable[tuple[int, Packet]]:
        """Each sender's newest packet with this round, and its age. One that came early waits its turn."""
        newest: dict[int, tuple[int, Packet]] = {}
        for sent_at, packet in self._held.values():
            age, known = self._now - sent_at, newest.get(packet.sender)
            if round in packet.bodies and age >= self.least_delay and (known is None or age <= known[0]):
                newest[packet.sender] = age, packet
        return newest.values()

    def forget(self, sender: int) -> None:
        self._held = {key: held for key, held in self._held.items() if held.packet.sender != sender}

    def _is_live(self, sent_at: int) -> bool:
        return sent_at >= max(self._born, self._now - self.max_age)


# ---- Which of the packets that an agent holds are read, if it hears only its nearest senders.

class Nearest:
    """A sender keeps its place through the rounds of a step."""

    def __init__(self, places: int, max_age: int) -> None:
        self.places, self.position = places, b""
        self.senders: dict[int, int] = {}  # each one's place
        self._trail = deque[tuple[float, ...]](maxlen=max_age + 1)  # the agent's own positions, by age

    def begin_step(self, position: Any) -> None:
        numbers = np.asarray(position, float).ravel().tolist()
        if not (0 < len(numbers) <= 3 and all(abs(number) < 1e38 for number in numbers)):
            raise ValueError(f"it is {position!r}, but must be up to 3 finite numbers")
        self.position, self.senders = POSITION.pack(*[*numbers, 0, 0][:3]), {}
        self._trail.appendleft(POSITION.unpack(self.position))

    def choose(self, held: Iterable[tuple[int, Packet]]) -> list[tuple[int, int, Packet]]:
        """Each chosen packet's place and age. The newest come first, then the nearest, then the lowest slot."""

        def rank(entry: tuple[int, Packet]) -> tuple[int, float, int]:
            age, packet = entry
            then = self._trail[min(age, len(self._trail) - 1)]
            return (
                age,
                math.fsum((a - b) ** 2 for a, b in zip(then, POSITION.unpack(packet.position), strict=True)),
                packet.sender,
            )

        ranked = sorted(held, key=rank)
        for _, packet in ranked:
            if len(self.senders) < self.places:
                self.senders.setdefault(packet.sender, len(self.senders))
        return [(self.senders[packet.sender], age, packet) for age, packet in ranked if packet.sender in self.senders]

    def offset(self, packet: Packet) -> Any:
        return np.subtract(POSITION.unpack(packet.position), self._trail[0])


# ---- One agent's loop: it observes, trades packets and acts. Its networks are stages over a table of named arrays.

Arrays = dict[str, NDArray[Any]]  # each is made once and then written in place
INBOX = ("inbox", "heard", "age", "in_range")


class BaseAgent:
    """`rounds` is how often a step calls `send` and `receive`, and `counts` tells what became of the packets."""

    def __init__(
        self,
        manifest: Mapping[str, Any],
        name: str,
        open_stages: Callable[[int, Arrays], Sequence[Callable[[], None]]],
        noisy: bool,
        seed: int | None,
    ) -> None:
        self._slots = {agent["name"]: slot for slot, agent in enumerate(manifest["agents"])}
        self.name, self._slot = name, self._slot_of(name)
        self._class = manifest["agents"][self._slot]["class"]
        self._kind = manifest["classes"][self._class]
        self._format = PacketFormat(manifest)
        self._mailbox = Mailbox(manifest["least_delay"], manifest["max_age"])
        self._nearest = Nearest(manifest["neighbors"], manifest["max_age"]) if "neighbors" in manifest else None
        self._classes = np.array([agent["class"] for agent in manifest["agents"]])
        self._passes, self._bundles = len(manifest["rounds"]), manifest["least_delay"] > 0
        self._muted = manifest["muted"]
        self.rounds = 0 if self._muted else min(self._passes, 1) if self._bundles else self._passes
        self.counts = Counter[str]()
        self._choices = choices(self._kind["action_space"])
        self._noisy, self._random = noisy, np.random.default_rng(seed)
        self._arrays = {
            name: np.full(shape, 0.5 if name.startswith("uniform") else 0, dtype)  # the median, for noise
            for name, (dtype, shape) in self._kind["arrays"].items()
        }
        if "index" in self._arrays:
            self._arrays["index"][..., manifest["indices"][self._slot]] = 1
        sides = np.array(manifest.get("sides", [0] * len(self._slots)))
        self._allies = sides == sides[self._slot]
        self._stages = open_stages(self._class, self._arrays)
        self._inboxes = [[self._arrays[f"{name}_{r}"][0, 0] for name in INBOX] for r in range(self._passes)]
        self._memory = [name for name in self._arrays if name.startswith("memory")]
        self._noise = [name for name in self._arrays if name.startswith(("uniform", "normal"))]
        self._assumed_in_range = self._others_among(slice(None if manifest["assume_in_range"] == "everyone" else 0))
        self.reset()

    def reset(self) -> None:
        """At the start of an episode."""
        self._mailbox.begin_episode()
        self._active, self._sends, self._observed = False, 0, False

    def observe(self, observation: Any, info: Mapping[str, Any] | None = None) -> None:
        """Begins a step. `info` may have `action_mask`, `active`, `new_life`, `position` and `teammates_in_range`."""
        info, arrays = info or {}, self._arrays
        active, in_range = bool(info.get("active", True)), info.get("teammates_in_range")
        if in_range is None:
            self._in_range = self._assumed_in_range
        else:
            self._in_range = self._others_among([self._slot_of(teammate) for teammate in in_range])
        if active:
            self._take(observation, info)
        if self._nearest and self._passes:
            try:
                self._nearest.begin_step(info.get("position") if active else 0)
            except (ValueError, TypeError) as error:
                raise ValueError(
                    f'{self.name} hears its nearest senders, so it needs info["position"]: {error}'
                ) from None
        new_life = bool(info.get("new_life")) or not (active and self._active)
        self._mailbox.begin_step(new_life)
        for name in self._memory if new_life else ():
            arrays[name].fill(0)
        for name in self._noise if self._noisy else ():
            draw: Any = self._random.random if name.startswith("uniform") else self._random.standard_normal
            arrays[name][...] = draw(arrays[name].shape, np.float32)
        self._active, self._sends, self._observed, self._stages_run = active, 0, True, 0

    def send(self) -> bytes:
        """The packet to broadcast. It is empty if the agent keeps silent."""
        if not self._observed or self._sends == self.rounds:
            raise RuntimeError(f"each step takes observe, then send at most {self.rounds} times, then act")
        rounds = range(self._passes) if self._bundles else [self._sends]
        self._sends += 1
        self._run_through(rounds[-1])
        bodies = {
            round: self._format.to_body(round, self._arrays[f"message_{round}"])
            for round in rounds
            if self._active and self._arrays[f"send_{round}"].item()
        }
        packet = Packet(
            self._slot,
            self._mailbox.episode,
            self._mailbox.step,
            bodies,
            self._nearest.position if self._nearest else b"",
        )
        return self._format.pack(packet) if bodies else b""

    def receive(self, packets: Iterable[bytes]) -> None:
        """Any packets, in any order and at any time. What cannot be used is counted and passed over."""
        if isinstance(packets, bytes | bytearray | memoryview):
            packets = [bytes(packets)]
        rounds_behind = max(self._sends - 1, 0) if self._observed else self._passes
        for data in filter(None, packets):
            try:
                packet = self._format.unpack(bytes(data), self._slot)
                if not self._allies[packet.sender]:
                    raise BadPacket("foreign")
                self._mailbox.put(packet, rounds_behind)
                self.counts["accepted"] += 1
            except BadPacket as reason:
                self.counts[str(reason)] += 1

    def act(self, greedy: bool = False) -> Any:
        """Ends the step with a member of the action space."""
        if not self._observed:
            raise RuntimeError("each step takes observe before act")
        arrays = self._arrays
        if "exploration" in arrays:
            arrays["exploration"][...] = 0 if greedy else self._exploration()
        elif not greedy:
            raise ValueError("this policy ends in its algorithm's own heads, so it acts only with greedy=True")
        self._run_through(self._passes)
        for name in self._memory:
            arrays[name][...] = arrays[f"next_{name}"]
        self._observed, columns = False, arrays["action"].ravel().tolist()
        return build_action(self._kind["action_space"], iter(columns), iter(columns[len(self._choices) :]))

    @property
    def distribution(self) -> NDArray[np.float32]:
        """Behind the last action: each discrete choice's logits, then the means of the Box numbers, scaled to ±1."""
        return self._arrays["distribution"].flatten()

    def forget(self, teammate: str) -> None:
        """Drop the messages of one that is known to be gone, before they grow too old."""
        self._mailbox.forget(self._slot_of(teammate))

    def _slot_of(self, name: object) -> int:
        if str(name) not in self._slots:
            raise ValueError(f"{name} is not in the team ({', '.join(self._slots)})")
        return self._slots[str(name)]

    def _others_among(self, slots: list[int] | slice) -> NDArray[np.bool_]:
        flags = np.zeros(len(self._slots), bool)
        flags[slots], flags[self._slot] = True, False
        flags &= self._allies
        return flags

    def _take(self, observation: Any, info: Mapping[str, Any]) -> None:
        holder = observation if isinstance(observation, dict) and "action_mask" in observation else info
        try:
            flat, mask = flatten(self._kind["observation_space"], observation), holder.get("action_mask")
            allowed = None if mask is None else allowed_options(self._kind["action_space"], mask)
            if allowed is not None and len(allowed) != sum(self._choices):
                raise ValueError(f"its action mask has {len(allowed)} entries, but needs {sum(self._choices)}")
        except (ValueError, TypeError, LookupError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"the observation of {self.name} is wrong: {reason}") from None
        self._arrays["observation"][...] = flat
        if self._choices:
            self._arrays["action_mask"][...] = allowed or True

    def _exploration(self) -> NDArray[np.float64]:
        options, size = sum(self._choices), self._arrays["exploration"].size
        return np.concatenate([self._random.gumbel(size=options), self._random.standard_normal(size - options)])

    def _run_through(self, last: int) -> None:
        """Stage k absorbs round k - 1 and emits round k. A bundle's rounds are all read before its first is sent."""
        for index in range(self._stages_run, last + 1):
            if self._bundles and index == 0:
                for round in range(self._passes):
                    self._fill_inbox(round)
            elif not self._bundles and index > 0:
                self._fill_inbox(index - 1)
            self._stages[index]()
            self._stages_run = index + 1

    def _fill_inbox(self, round: int) -> None:
        if self._muted:
            return
        messages, heard, ages, in_range = self._inboxes[round]
        for array in (messages, heard, ages):
            array.fill(0)
        held = self._mailbox.read(round)
        chosen = self._nearest.choose(held) if self._nearest else [(packet.sender, age, packet) for age, packet in held]
        for place, age, packet in chosen:
            messages[place], heard[place], ages[place] = self._format.part(packet, round, self._class), True, age
        if self._nearest is None:
            np.logical_or(self._in_range, heard, out=in_range)
            return
        listed = self._nearest.senders  # the places that are left go to those who are in range but unheard
        slots = [*listed, *(it for it in np.flatnonzero(self._in_range)[: len(heard)] if it not in listed)][
            : len(heard)
        ]
        in_range[:] = heard
        in_range[: len(slots)] |= self._in_range[slots]
        self._arrays[f"classes_{round}"][0, 0, : len(slots)] = self._classes[slots]
        if (offsets := self._arrays.get(f"offsets_{round}")) is not None:
            offsets.fill(0)
            for place, _, packet in chosen:
                offsets[0, 0, place] = self._nearest.offset(packet)


# ---- An agent from an exported folder, on ONNX Runtime.

FORMAT, FORMAT_VERSION = "hetnet-agents", 1
MANIFEST = "manifest.json"


class Agent(BaseAgent):
    """With `noisy`, messages and gates are sampled as in training; without, they are those of greedy play."""

    def __init__(self, folder: str | Path, name: str, noisy: bool = False, seed: int | None = None) -> None:
        manifest = json.loads(Path(folder, MANIFEST).read_bytes())
        if (manifest.get("format"), manifest.get("format_version")) != (FORMAT, FORMAT_VERSION):
            raise ValueError(f"{Path(folder, MANIFEST)} is not in a format that this hetnet_agent.py reads")

        def open_stages(kind: int, arrays: Arrays) -> list[Callable[[], None]]:
            return [_open_stage(Path(folder), stage, arrays) for stage in manifest["classes"][kind]["stages"]]

        super().__init__(manifest, name, open_stages, noisy, seed)


def _open_stage(folder: Path, stage: Mapping[str, Any], arrays: Arrays) -> Callable[[], None]:
    model = (folder / stage["file"]).read_bytes()
    if zlib.crc32(model) != stage["crc32"]:
        raise ValueError(f"{folder / stage['file']} is damaged, or is from another export than its manifest")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()  # on the arrays' own memory
    for bind, names in [(binding.bind_input, stage["inputs"]), (binding.bind_output, stage["outputs"])]:
        for name in names:
            bind(name, "cpu", 0, arrays[name].dtype.type, arrays[name].shape, arrays[name].ctypes.data)
    return partial(session.run_with_iobinding, binding)
