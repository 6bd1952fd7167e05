"""An analysis as one web page, with its plots inside it."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from html import escape

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hetnet.analysis import figures
from hetnet.analysis.figures import MEASURES, WAYS, Data, channel_name, target_name
from hetnet.experiments.plots import STYLE

CSS = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 68em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 1em 0 } img { display: block; max-width: 100%; margin: 1em 0 }
th, td { text-align: left; padding: 0.2em 0.9em 0.2em 0; border-bottom: 1px solid #ddd; overflow-wrap: break-word }
h2 { margin-top: 2em; border-bottom: 2px solid #222 }
"""


def _number(estimate: Data | None, form: str = ".3g") -> str:
    if estimate is None:
        return "-"
    value, low, high = (
        None if estimate[key] is None else format(estimate[key], f"z{form}") for key in ("value", "low", "high")
    )
    return f"{value}" if low is None else f"{value} ({low} to {high})"


def _both(estimate: Data | None, form: str = ".3f") -> list[str]:
    return [_number(estimate, form), _number(estimate and estimate["shuffled"], form)]


def _text(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = ["".join(_text("td" if index else "th", cell) for cell in row) for index, row in enumerate([head, *rows])]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _plot(draw: Callable[[Axes, Data], None], data: Data, inches: tuple[float, float], description: str) -> str:
    with matplotlib.rc_context(STYLE):
        figure, content = Figure(inches, layout="constrained"), io.BytesIO()
        draw(figure.subplots(), data)
        figure.savefig(content, format="png", dpi=150)
    source = base64.b64encode(content.getvalue()).decode()
    return f'<img alt="{escape(description)}" width="{100 * inches[0]:.0f}" src="data:image/png;base64,{source}">'


def _worth(analysis: Data) -> Iterator[str]:
    yield _text("h2", "Worth: what the team loses without them")
    yield _text(
        "p",
        f"As trained, an agent's return is {_number(analysis['return'])}. The same episodes were played again with "
        "the messages cut, taken from the same step of other episodes, or held at their mean. A team has never met "
        "silence, so cutting may cost more than the content is worth.",
    )
    rows = {"All messages": analysis["worth"]} | {
        channel_name(channel): channel["worth"] for channel in analysis["channels"]
    }
    yield _plot(figures.draw_worth, analysis, (6.5, 1 + 0.5 * len(rows)), "The return that is lost")
    yield _table(
        ["Return with", *WAYS.values()],
        [[name, *(_number(worth[way]["return"]) for way in WAYS)] for name, worth in rows.items()],
    )


def _listening(analysis: Data) -> Iterator[str]:
    yield _text("h2", "Listening: who acts on whom")
    yield _text(
        "p",
        "At each step, one class's messages were replaced by those of another episode. The divergence is the KL from "
        "the receiver's real policy to the one that follows. A team that listens also acts on shuffled messages, so "
        "that column need not be 0.",
    )
    if pairs := analysis["listening"]:
        size = 3 + 0.8 * max(3, len({pair["receiver"] for pair in pairs})), 1.2 + 0.35 * len(analysis["channels"])
        yield _plot(figures.draw_listening, analysis, size, "Who listens to whom")
    rows = [
        [channel_name(pair), pair["receiver"], *_both(pair["divergence"]), *_both(pair["action_changed"], ".1%")]
        for pair in pairs
    ]
    yield _table(["Sender", "Receiver", "Divergence (nats)", "Shuffled", "Action changed", "Shuffled"], rows)


def _channel(channel: Data) -> Iterator[str]:
    yield _text("h2", f"Signalling: {channel_name(channel)}")
    if not channel["messages"]:
        yield _text("p", "None of these agents was ever present.")
        return
    kind = "binary" if channel["binary"] else "real-valued"
    yield _text(
        "p",
        f"From {channel['messages']:,} {kind} messages, of which {channel['share_sent']:.0%} were sent. What never "
        "varies is left out.",
    )
    if channel["signalling"]:
        yield _plot(
            figures.draw_signalling, channel, (6.5, 1 + 0.25 * len(channel["signalling"])), "What a probe reads"
        )
    rows = [
        [target_name(name), MEASURES[key], *_both(found)]
        for name, measures in channel["signalling"].items()
        for key, found in measures.items()
    ]
    rows.append(["Structure", "topographic similarity", *_both(channel["structure"])])
    yield _table(["About", "Measure", "From the message", "Shuffled"], rows)
    if vocabulary := channel.get("vocabulary"):
        yield from _vocabulary(channel, vocabulary)


def _vocabulary(channel: Data, vocabulary: Data) -> Iterator[str]:
    usual, words = vocabulary["usual"], vocabulary["messages"]
    yield _text("h3", f"The most frequent of {vocabulary['distinct']:,} distinct messages")
    if not (words and usual):
        yield _text("p", "None was sent often enough, or nothing else varies.")
        return
    size = 3.2 + 0.22 * max(12, min(len(usual), figures.MOST_FACTS)), 2 + 0.24 * len(words)
    yield _plot(figures.draw_vocabulary, channel, size, "What each message goes with")
    rows = []
    for word in words:
        findings = [f"{fact} ({word['facts'][fact]:.0%}, usually {usual[fact]:.0%})" for fact in word["goes_with"]]
        rows.append([word["message"], f"{word['share']:.1%}", "; ".join(findings) or "nothing in particular"])
    yield _table(["Message", "Share", "Goes with"], rows)


def render(analysis: Data, run: str) -> str:
    title = f"The messages of {run}"
    about = "{model} on {env_name}, with {team}, over {episodes:,} episodes.".format_map(analysis)
    parts = [
        _text("h1", title),
        _text("p", f"{about} Brackets hold 95% intervals."),
        *_worth(analysis),
        *_listening(analysis),
    ]
    parts += [part for channel in analysis["channels"] for part in _channel(channel)]
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"{_text('title', title)}<style>{CSS}</style>"
    return "\n".join([f'<!DOCTYPE html><html lang="en"><head>{head}</head><body>', *parts, "</body></html>\n"])
