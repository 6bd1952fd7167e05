"""One agent's loop: it observes, trades packets and acts. Its networks are stages over a table of named arrays."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetnet.deployment.onboard.mailbox import Mailbox
from hetnet.deployment.onboard.packets import BadPacket, Packet, PacketFormat
from hetnet.deployment.onboard.spaces import allowed_options, build_action, choices, flatten

Arrays = dict[str, NDArray[Any]]


class BaseAgent:
    """`rounds` is how often a step calls `send` and `receive`, and `counts` tells what became of the packets."""

    def __init__(
        self,
        manifest: Mapping[str, Any],
        name: str,
        open_stages: Callable[[int], Sequence[Callable[[Arrays], Arrays]]],
        noisy: bool,
        seed: int | None,
    ) -> None:
        self._slots = {agent["name"]: slot for slot, agent in enumerate(manifest["agents"])}
        self.name, self._slot = name, self._slot_of(name)
        self._class = manifest["agents"][self._slot]["class"]
        self._manifest, self._kind = manifest, manifest["classes"][self._class]
        self._stages, self._format = open_stages(self._class), PacketFormat(manifest)
        self._mailbox = Mailbox(manifest["least_delay"], manifest["max_age"])
        self._passes, self._bundles = len(manifest["rounds"]), manifest["least_delay"] > 0
        self.rounds = min(self._passes, 1) if self._bundles else self._passes
        self.counts = Counter[str]()
        self._choices, self._noisy, self._random = (
            choices(self._kind["action_space"]),
            noisy,
            np.random.default_rng(seed),
        )
        self._arrays = {
            name: np.full(shape, 0.5 if name.startswith("uniform") else 0, dtype)  # the median, for noise
            for name, (dtype, shape) in self._kind["inputs"].items()
        }
        self._memory = [name for name in self._arrays if name.startswith("memory")]
        self._noise = [name for name in self._arrays if name.startswith(("uniform", "normal"))]
        self.reset()

    def reset(self) -> None:
        """At the start of an episode."""
        self._mailbox.begin_episode()
        self._active, self._sends, self._observed = False, 0, False

    def observe(self, observation: Any, info: Mapping[str, Any] | None = None) -> None:
        """Begins a step. `info` may have `action_mask`, `active`, `new_life` and `in_range`."""
        info, arrays = info or {}, self._arrays
        active, in_range = bool(info.get("active", True)), info.get("in_range")
        self._in_range = None if in_range is None else [self._slot_of(teammate) for teammate in in_range]
        if active:
            self._take(observation, info)
        new_life = bool(info.get("new_life")) or not (active and self._active)
        self._mailbox.begin_step(new_life)
        for name in self._memory if new_life else ():
            arrays[name] = np.zeros_like(arrays[name])
        for name in self._noise if self._noisy else ():
            draw: Any = self._random.random if name.startswith("uniform") else self._random.standard_normal
            arrays[name] = draw(arrays[name].shape, np.float32)
        self._active, self._sends, self._observed, self._stages_run = active, 0, True, 0

    def send(self) -> bytes:
        """The packet to broadcast. It is empty if the agent keeps silent."""
        if not self._observed or self._sends == self.rounds:
            raise RuntimeError(f"each step takes observe, then send at most {self.rounds} times, then act")
        rounds = range(self._passes) if self._bundles else [self._sends]
        self._sends += 1
        self._run_through(rounds[-1])
        arrays = self._arrays
        messages = {r: arrays[f"message_{r}"] for r in rounds if self._active and arrays[f"send_{r}"].item()}
        return (
            self._format.pack(Packet(self._slot, self._mailbox.episode, self._mailbox.step, messages))
            if messages
            else b""
        )

    def receive(self, packets: Iterable[bytes]) -> None:
        """Any packets, in any order and at any time. What cannot be used is counted and passed over."""
        if isinstance(packets, bytes | bytearray):
            packets = [packets]
        rounds_behind = max(self._sends - 1, 0) if self._observed else self._passes
        for data in filter(len, packets):
            try:
                packet = self._format.unpack(bytes(data))
                if packet.sender == self._slot:
                    raise BadPacket("own")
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
            arrays["exploration"] = self._exploration(greedy)
        elif not greedy:
            raise ValueError("this policy ends in its algorithm's own heads, so it acts only with greedy=True")
        self._run_through(self._passes)
        arrays.update({name: arrays[f"next_{name}"] for name in self._memory})
        self._observed, columns = False, arrays["action"].ravel().tolist()
        return build_action(self._kind["action_space"], iter(columns), iter(columns[len(self._choices) :]))

    @property
    def distribution(self) -> NDArray[np.float32]:
        """Behind the last action: each discrete choice's logits, then the means of the Box numbers, scaled to ±1."""
        return self._arrays["distribution"].ravel()

    def forget(self, teammate: str) -> None:
        """Drop the messages of one that is known to be gone, before they grow too old."""
        self._mailbox.forget(self._slot_of(teammate))

    def _slot_of(self, name: object) -> int:
        if str(name) not in self._slots:
            raise ValueError(f"{name} is not in the team ({', '.join(self._slots)})")
        return self._slots[str(name)]

    def _take(self, observation: Any, info: Mapping[str, Any]) -> None:
        holder = observation if isinstance(observation, dict) and "action_mask" in observation else info
        try:
            flat, mask = flatten(self._kind["observation_space"], observation), holder.get("action_mask")
            allowed = np.array([[allowed_options(self._kind["action_space"], mask)]], bool)
            if allowed.size != sum(self._choices):
                raise ValueError(f"its action mask has {allowed.size} entries, but needs {sum(self._choices)}")
        except (ValueError, TypeError, LookupError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"the observation of {self.name} is wrong: {reason}") from None
        self._arrays["observation"] = flat.astype(self._kind["inputs"]["observation"][0])[None, None]
        self._arrays["action_mask"] = allowed

    def _exploration(self, greedy: bool) -> NDArray[np.float32]:
        noise, options = np.zeros_like(self._arrays["exploration"]), sum(self._choices)
        if not greedy:
            noise[..., :options] = self._random.gumbel(size=options)
            noise[..., options:] = self._random.standard_normal(noise.size - options)
        return noise

    def _run_through(self, last: int) -> None:
        """Stage k absorbs round k - 1 and emits round k. A bundle's rounds are all read before its first is sent."""
        for index in range(self._stages_run, last + 1):
            if self._bundles and index == 0:
                for round in range(self._passes):
                    self._fill_inbox(round)
            elif not self._bundles and index > 0:
                self._fill_inbox(index - 1)
            self._arrays.update(self._stages[index](self._arrays))
            self._stages_run = index + 1

    def _fill_inbox(self, round: int) -> None:
        form, count = self._manifest["rounds"][round], len(self._slots)
        messages, ages = np.zeros((count, form["width"]), np.float32), np.zeros(count, np.float32)
        heard, in_range = np.zeros(count, bool), np.zeros(count, bool)
        for sender, age, parts in self._mailbox.read(round):
            messages[sender] = parts[self._format.addresses[sender].index(self._class) if form["addressed"] else 0]
            heard[sender], ages[sender] = True, age
        if self._in_range is not None:
            in_range[self._in_range] = True
        elif self._manifest["assume_in_range"] == "everyone":
            in_range[:] = True
        in_range[self._slot] = False
        inbox = {"inbox": messages, "heard": heard, "age": ages, "in_range": in_range | heard}
        self._arrays.update({f"{name}_{round}": array[None, None] for name, array in inbox.items()})
