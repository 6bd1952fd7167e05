"""The plots of an analysis."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hetnet.experiments.plots import COLOURS, draw_heat_map

Data = dict[str, Any]
WAYS = {"cut": "Cut", "shuffled": "Shuffled", "mean": "Held at their mean"}
MEASURES = {"accuracy": "accuracy", "r_squared": "R²", "bits": "bits"}
MOST_FACTS = 30


def channel_name(channel: Data) -> str:
    return f"{channel['sender']}, round {channel['round']}"


def target_name(name: str) -> str:
    return name.removeprefix("info/") if "/" in name else {"state": "the state"}.get(name, f"its {name}")


def _errors(estimates: list[Data]) -> Any:
    values, low, high = np.array([[estimate[key] for estimate in estimates] for key in ("value", "low", "high")], float)
    return values, np.nan_to_num(np.abs([values - low, high - values]))


def draw_worth(axes: Axes, analysis: Data) -> None:
    rows = {"All messages": analysis["worth"]} | {
        channel_name(channel): channel["worth"] for channel in analysis["channels"]
    }
    for index, (way, title) in enumerate(WAYS.items()):
        values, errors = _errors([worth[way]["lost"] for worth in rows.values()])
        axes.barh(
            np.arange(len(rows)) + 0.27 * (index - 1), values, 0.27, xerr=errors, color=COLOURS[index], label=title
        )
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="Return per agent that is lost, with 95% interval")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.legend()


def draw_listening(axes: Axes, analysis: Data) -> None:
    shares = {(channel_name(pair), pair["receiver"]): pair["action_changed"]["value"] for pair in analysis["listening"]}
    senders, receivers = (list(dict.fromkeys(key[part] for key in shares)) for part in (0, 1))
    table = np.array([[shares.get((sender, receiver), np.nan) for receiver in receivers] for sender in senders])
    draw_heat_map(axes, table, senders, receivers, "{:.0%}", (0, max(0.1, np.nanmax(table))))
    axes.set(xlabel="Receiver", ylabel="Sender", title="Actions that change")


def draw_signalling(axes: Axes, channel: Data) -> None:
    rows = {
        f"{target_name(name)} ({MEASURES[kind]})": found
        for name, measures in channel["signalling"].items()
        for kind, found in measures.items()
        if kind != "bits"
    }
    values, errors = _errors(list(rows.values()))
    axes.barh(range(len(rows)), values, 0.6, xerr=errors, color=COLOURS[0], label="From the message")
    shuffled = [found["shuffled"]["value"] for found in rows.values()]
    axes.plot(
        shuffled, range(len(rows)), "D", color=COLOURS[1], markersize=4, label="From a shuffled one", clip_on=False
    )
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(
        xlim=(min(0, *shuffled, *values) - 0.02, 1.02),
        ylim=(len(rows) - 0.5, -0.5),
        xlabel="Score of a probe on held-out episodes",
    )
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def draw_vocabulary(axes: Axes, channel: Data) -> None:
    usual, words = channel["vocabulary"]["usual"], channel["vocabulary"]["messages"]
    telling = sorted(usual, key=lambda fact: -max(abs(word["facts"][fact] - usual[fact]) for word in words))[
        :MOST_FACTS
    ]
    facts = [fact for fact in usual if fact in telling]
    table = np.array([*([word["facts"][fact] for fact in facts] for word in words), [usual[fact] for fact in facts]])
    names = [f"{word['message'][:16]}{'…' * (len(word['message']) > 16)} ({word['share']:.0%})" for word in words]
    draw_heat_map(axes, 100 * table, [*names, "Any message"], facts, "{:.0f}", (0, 100))
    axes.tick_params("x", labelrotation=90)
    axes.set(ylabel="Message (its share)", title=f"{channel_name(channel)}: how often each fact holds, in %")
