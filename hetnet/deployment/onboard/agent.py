"""One agent's loop: it observes, trades packets and acts. Its networks are stages over a table of named arrays."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetnet.deployment.onboard.filtering import OnboardFilter
from hetnet.deployment.onboard.mailbox import Mailbox
from hetnet.deployment.onboard.nearest import Nearest
from hetnet.deployment.onboard.packets import BadPacket, Packet, PacketFormat
from hetnet.deployment.onboard.spaces import NotFinite, allowed_options, build_action, choices, flatten

Arrays = dict[str, NDArray[Any]]  # each is made once and then written in place
INBOX = ("inbox", "heard", "age", "in_range")


class BaseAgent:
    """`rounds` is how often a step calls `send` and `receive`, and `counts` tells what became of the packets.

    After a reading that is not finite, the agent keeps silent, its memory stays as it was, and `act` gives `fallback`.
    """

    fallback: Any = None
    status = "ok"  # of the last `act`: "ok", "fallback", "bad_reading" if there was no fallback to give, or "no_action"

    def __init__(
        self,
        manifest: Mapping[str, Any],
        name: str,
        open_stages: Callable[[int, Arrays], Sequence[Callable[[], None]]],
        noisy: bool,
        seed: int | None,
        action_filter: Callable[..., Any] | None = None,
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
        self.action_filter = OnboardFilter(action_filter, name, self._kind["action_space"]) if action_filter else None
        self.counts = Counter[str]()
        self._choices = choices(self._kind["action_space"])
        # Teammates that are given one seed must still draw different numbers.
        self._noisy, self._random = noisy, np.random.default_rng(None if seed is None else [seed, self._slot])
        self._is_told_range = manifest.get("told_who_is_in_range", True)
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
        """Begins a step. `info` may have `action_mask`, `active`, `new_life`, `position` and `turn`."""
        has_info, info, arrays = info is not None, info or {}, self._arrays
        active = bool(info.get("active", True))
        in_range = info.get("teammates_in_range") if self._is_told_range else None
        if in_range is None:
            self._in_range = self._assumed_in_range
        else:
            self._in_range = self._others_among([self._slot_of(teammate) for teammate in in_range])
        self._waits = not info.get("turn", True)
        is_read = active and not (self._waits and observation is None)
        self._is_spoilt = is_read and not self._store_inputs(observation, info, has_info)
        if self._nearest and self._passes:
            try:
                self._is_spoilt |= not self._nearest.begin_step(info.get("position") if active else 0)
            except (ValueError, TypeError) as error:
                raise ValueError(
                    f'{self.name} hears its nearest senders, so it needs info["position"]: {error}'
                ) from None
        starts_episode = bool(info.get("new_life")) or not (active and self._active)
        self._mailbox.begin_step(starts_episode)
        if self.action_filter and starts_episode and active:
            self.action_filter.reset()
        for name in self._memory if starts_episode else ():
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
        if self._is_spoilt:
            return b""
        self._run_through(rounds[-1])
        bodies = {
            round: self._format.to_body(round, self._arrays[f"message_{round}"])
            for round in rounds
            if self._active and self._arrays[f"send_{round}"].item()
        }
        position = self._nearest.position if self._nearest else b""
        packet = Packet(self._slot, self._mailbox.episode, self._mailbox.step, bodies, position)
        return self._format.pack(packet) if bodies else b""

    def receive(self, packets: Iterable[bytes]) -> None:
        """Any packets, in any order and at any time. What cannot be used is counted and ignored."""
        if isinstance(packets, bytes | bytearray | memoryview):
            packets = [bytes(packets)]
        rounds_behind = max(self._sends - 1, 0) if self._observed else self._passes
        for data in filter(None, packets):
            try:
                packet = self._format.unpack(bytes(data), self._slot)
                if not self._allies[packet.sender]:
                    raise BadPacket("foreign")
                self._mailbox.put(packet, rounds_behind, has_read=self._bundles and self._sends > 0)
                self.counts["accepted"] += 1
            except BadPacket as reason:
                self.counts[str(reason)] += 1

    def act(self, greedy: bool = False) -> Any:
        """Ends the step with a member of the action space, or with None for an agent that waits for its turn."""
        if not self._observed:
            raise RuntimeError("each step takes observe before act")
        if self._waits:
            self._observed, self.status = False, "no_action"
            return None
        arrays = self._arrays
        if "exploration" in arrays:
            arrays["exploration"][...] = 0 if greedy else self._exploration()
        elif not greedy:
            raise ValueError("this policy ends in its algorithm's own heads, so it acts only with greedy=True")
        if not self._is_spoilt:
            self._run_through(self._passes)
        # A finite reading may still be so large that the networks overflow.
        results = [arrays["action"], *(arrays[f"next_{name}"] for name in self._memory)]
        self._observed, self.status = False, "ok" if self._active else "no_action"
        if self._is_spoilt or not all(np.isfinite(result).all() for result in results):
            self.counts["bad_readings"] += 1
            self.status = "bad_reading" if self.fallback is None else "fallback"
            return self.fallback
        for name in self._memory:
            arrays[name][...] = arrays[f"next_{name}"]
        columns = arrays["action"].ravel().tolist()
        action = build_action(self._kind["action_space"], iter(columns), iter(columns[len(self._choices) :]))
        return self.action_filter(self._observation, action) if self.action_filter and self._active else action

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

    def _store_inputs(self, observation: Any, info: Mapping[str, Any], has_info: bool) -> bool:
        """Returns False, and stores nothing, if the observation is not finite."""
        holder = observation if isinstance(observation, dict) and "action_mask" in observation else info
        if (source := self._kind.get("masks")) and "action_mask" not in holder and not (source == "infos" and has_info):
            raise ValueError(
                f'{self.name} was trained with an action mask; call observe(observation, {{"action_mask": mask}}), '
                "with None there to allow all"
            )
        try:
            flat, mask = flatten(self._kind["observation_space"], observation), holder.get("action_mask")
            allowed = None if mask is None else allowed_options(self._kind["action_space"], mask)
            if allowed is not None and len(allowed) != sum(self._choices):
                raise ValueError(f"its action mask has {len(allowed)} entries, but needs {sum(self._choices)}")
        except NotFinite:
            return False
        except (ValueError, TypeError, LookupError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"the observation of {self.name} is wrong: {reason}") from None
        self._observation, self._arrays["observation"][...] = observation, flat
        if self._choices:
            self._arrays["action_mask"][...] = allowed or True
        return True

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
        unheard = [slot for slot in np.flatnonzero(self._in_range)[: len(heard)] if slot not in listed]
        slots = [*listed, *unheard][: len(heard)]
        in_range[:] = heard
        in_range[: len(slots)] |= self._in_range[slots]
        self._arrays[f"classes_{round}"][0, 0, : len(slots)] = self._classes[slots]
        if (offsets := self._arrays.get(f"offsets_{round}")) is not None:
            offsets.fill(0)
            for place, _, packet in chosen:
                offsets[0, 0, place] = self._nearest.offset(packet)
