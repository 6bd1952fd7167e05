"""Finding the figure that `--best_metric` names in a metrics line."""

from hetnet.runs.board import tagged
from hetnet.runs.folder import Line

_EVALUATED = ("train/", "communication/")  # the sections whose figures an evaluation has too


def find_figure(line: Line, name: str, evaluates: bool) -> float | None:
    """By its TensorBoard tag, or the end of it. In a run that evaluates, the evaluation's stands for the epoch's.

    None if this line has no value for it. Raises `KeyError` if it has no such figure.
    """
    figures = tagged(line)
    if name in figures or name.startswith("eval/"):
        return figures[name] if "eval" in line or not evaluates else figures.get(name)
    for tag, value in figures.items():
        if tag.endswith(f"/{name}"):
            return figures.get(f"eval/{tag.partition('/')[2]}") if evaluates and tag.startswith(_EVALUATED) else value
    raise KeyError(name)
