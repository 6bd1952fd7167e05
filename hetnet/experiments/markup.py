"""Users' text in LaTeX and in Markdown. It stays text, unless it starts with `latex:`."""

import re
from collections.abc import Sequence

from tabulate import LATEX_ESCAPE_RULES

LATEX = "latex:"
PACKAGES = r"% Needs \usepackage{booktabs,graphicx}."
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


def latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def latex_table(rows: Sequence[Sequence[str]], caption: str, label: str = "", above: Sequence[str] = ()) -> str:
    """From text that is LaTeX already. The first row is the header. A table that is wider than the page shrinks."""
    header, *body = map(latex_row, rows)
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", *([rf"\label{{{label}}}"] if label else [])]
    lines += [r"\smallskip", r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\toprule", *above, header, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""])


def as_markdown(text: str) -> str:
    return re.sub(r"[\\`*<>|&$~]|\](?=[(\[])|(?<!\w)_|_(?!\w)", r"\\\g<0>", as_text(text))
