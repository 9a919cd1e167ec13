"""The examples of docs/moving.md."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "moving.md").read_text()


def examples(heading):
    """The blocks of code between this heading and the next."""
    found, current = [], None
    for title, code in re.findall(r"(?ms)^#+ ([^\n]+)|^ *```\w*\n(.*?)^ *```", PAGE):
        current = title or current
        if code and current == heading:
            found.append(textwrap.dedent(code))
    assert found, f"docs/moving.md has no example under {heading!r}"
    return found
