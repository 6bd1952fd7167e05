"""Users' text in LaTeX and in Markdown. It stays text, unless it starts with `latex:`."""

import re

from tabulate import LATEX_ESCAPE_RULES

LATEX = "latex:"
# At the start of a row, [ and * would be read as part of the \\ before it.
_SIGNS = {"±": r"$\pm$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}", "↑": r"$\uparrow$", "↓": r"$\downarrow$"}
# pdflatex stops at these.
_NAMES = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_NAMES += " Gamma Delta Theta Lambda Pi Sigma Phi Psi Omega leq geq approx neq infty"
_MATH = {sign: f"$\\{name}$" for sign, name in zip("αβγδεζηθικλμνξπρστφχψωΓΔΘΛΠΣΦΨΩ≤≥≈≠∞", _NAMES.split(), strict=True)}
_ESCAPES = str.maketrans(LATEX_ESCAPE_RULES | _SIGNS | _MATH)


def as_text(text: str) -> str:
    return " ".join(text.removeprefix(LATEX).split())


def as_latex(text: str) -> str:
    return as_text(text) if text.startswith(LATEX) else as_text(text).translate(_ESCAPES)


def as_markdown(text: str) -> str:
    return re.sub(r"[\\`*<>|&$~]|\](?=[(\[])|(?<!\w)_|_(?!\w)", r"\\\g<0>", as_text(text))
