"""The manual's examples, saved as a reader would save them."""

import re
from pathlib import Path

from processes import ROOT


def save_examples(page):
    """Each Python block, under the name that the page gives it."""
    blocks = dict(re.findall(r"as `(\w+\.py)`[^`]*```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))
    for name, code in blocks.items():
        Path(name).write_text(code)
    return blocks
