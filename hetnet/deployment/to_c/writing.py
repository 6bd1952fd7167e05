"""The generated files: the team's constants in the header, and its networks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hetnet.deployment.onboard.packets import HEADER, body_size
from hetnet.deployment.onboard.spaces import choices
from hetnet.deployment.to_c.loops import ARRAYS, Source, View
from hetnet.deployment.to_c.operators import Graph, Translation

Manifest = Mapping[str, Any]
# The arrays whose names start with one of these lie side by side.
_JOINED = ("memory", "next_memory", "uniform", "normal")
_SINGLE = ("observation", "action_mask", "index", "exploration", "action", "distribution")
_OF_A_ROUND = ("inbox", "heard", "age", "in_range", "message", "send")


def braces(items: Iterable[object]) -> str:
    return "{" + (", ".join(str(item).lower() if isinstance(item, bool) else str(item) for item in items) or "0") + "}"


def quoted(text: str) -> str:
    """A string literal. All but plain characters are escaped, so that a name can never become code."""
    return (
        '"'
        + "".join(
            chr(byte) if chr(byte).isascii() and (chr(byte).isalnum() or chr(byte) in "_- .") else f"\\{byte:03o}"
            for byte in text.encode()
        )
        + '"'
    )


class ClassCode:
    """One class's stages as C functions, and the table that tells the agent where its arrays lie."""

    def __init__(self, number: int, described: Manifest, graphs: Sequence[Graph], eight_bits: bool) -> None:
        self.number, self.described, self.views, end = number, described, dict[str, View](), 0
        for name in sorted(described["arrays"]):  # which also keeps each memory in the order of its next value
            self.views[name] = View.whole(ARRAYS, tuple(described["arrays"][name][1]), end)
            end += math.prod(self.views[name].shape)
        self.source, self.rounds = Source(f"class{number}", end), len(graphs) - 1
        for index, graph in enumerate(graphs):
            Translation(graph, self.source, self.views, eight_bits)
            self.source.end_function(f"class{number}_stage{index}")

    def size(self, name: str) -> int:
        return math.prod(self.views[name].shape) if name in self.views else 0

    def _span(self, name: str) -> str:
        names = [known for known in self.views if (known.startswith(name) if name in _JOINED else known == name)]
        return braces([self.views[names[0]].offset if names else 0, sum(map(self.size, names))])

    def text(self) -> str:
        rounds = [braces(self._span(f"{name}_{round}") for name in _OF_A_ROUND) for round in range(max(1, self.rounds))]
        fields = [
            braces(f"class{self.number}_stage{index}" for index in range(self.rounds + 1)),
            *map(self._span, (*_SINGLE, *_JOINED)),
            braces(rounds),
            braces([*choices(self.described["action_space"]), 0]),
        ]
        lines = [f"#if !defined(HETNET_CLASS) || HETNET_CLASS == {self.number}", self.source.text(), ""]
        lines += [f"static const hetnet_class class{self.number} = {{\n  " + ",\n  ".join(fields) + "};"]
        lines += [
            f"#define CLASS{self.number} &class{self.number}",
            "#else",
            f"#define CLASS{self.number} NULL",
            "#endif\n",
        ]
        return "\n".join(lines)


def team_constants(manifest: Manifest, classes: Sequence[ClassCode]) -> str:
    forms, passes = manifest["rounds"], len(manifest["rounds"])
    bodies = [sum(body_size(form, len(kind["addresses"])) for form in forms) for kind in manifest["classes"]]
    constants = {
        "POLICY": f"0x{manifest['policy']:08x}u",
        "AGENTS": len(manifest["agents"]),
        "CLASSES": len(classes),
        "PASSES": passes,
        "ROUNDS": 0 if manifest["muted"] else min(passes, 1) if manifest["least_delay"] else passes,
        "LEAST_DELAY": manifest["least_delay"],
        "MAX_AGE": manifest["max_age"],
        "EXPECTS_EVERYONE": int(manifest["assume_in_range"] == "everyone"),
        "MAX_PACKET": HEADER.size + max(bodies),
        "MAX_PART": max((body_size(form, 1) for form in forms), default=1),
        "MAX_ACTION": max(kind.size("action") for kind in classes),
        "FLOATS": max(kind.source.floats for kind in classes),
    }
    for kind in classes:
        sizes = {"OBSERVATION": "observation", "MASK": "action_mask", "ACTION": "action"}
        constants |= {f"CLASS{kind.number}_{word}_SIZE": kind.size(name) for word, name in sizes.items()}
    return "\n".join(f"#define HETNET_{name} {value}" for name, value in constants.items())


def networks(manifest: Manifest, classes: Sequence[ClassCode]) -> str:
    agents, numbers = manifest["agents"], range(len(classes))
    sides, indices = (manifest.get(key, [0] * len(agents)) for key in ("sides", "indices"))
    forms = [braces([form["width"], form["binary"], form["addressed"]]) for form in manifest["rounds"]]
    tables = {
        "hetnet_class *const hetnet_classes[HETNET_CLASSES]": [f"CLASS{number}" for number in numbers],
        "hetnet_form hetnet_forms[SOME_ROUNDS]": forms or [braces([0, False, False])],
        "hetnet_member hetnet_team[HETNET_AGENTS]": [
            braces([agent["class"], *others]) for agent, *others in zip(agents, sides, indices, strict=True)
        ],
        "bool hetnet_addresses[HETNET_CLASSES][HETNET_CLASSES]": [
            braces(to in kind["addresses"] for to in numbers) for kind in manifest["classes"]
        ],
        "char *const hetnet_names[HETNET_AGENTS]": [quoted(agent["name"]) for agent in agents],
    }
    head = '// The team\'s networks, generated from its ONNX graphs.\n#include "internal.h"\n#include "layers.h"\n'
    return "\n".join(
        [
            head,
            *(kind.text() for kind in classes),
            *(f"const {name} = {braces(items)};" for name, items in tables.items()),
            "",
        ]
    )
