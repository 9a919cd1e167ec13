"""The lists of files in a job's ad. File names may hold spaces, so only commas and semicolons separate."""

import re

_BLANKS = " \t\r\n"
_RULE_END = re.compile(r"(?<!\\);")
_ARROW = re.compile(r"(?<!\\)=")
_ESCAPE = re.compile(r"\\([;=])")


def split_file_list(text: str) -> list[str]:
    """The names in `TransferInput`, `TransferOutput` or `TransferCheckpoint`."""
    return [name for entry in text.split(",") if (name := entry.strip(_BLANKS))]


def split_remaps(text: str) -> dict[str, str]:
    """The rules of `TransferOutputRemaps`, `name = new name; ...`, where `\\;` and `\\=` are escapes.

    As in HTCondor, a rule without `=` is skipped and the first rule for a name wins.
    """
    remaps: dict[str, str] = {}
    for rule in _RULE_END.split(text):
        sides = [_ESCAPE.sub(r"\1", side.strip(_BLANKS)) for side in _ARROW.split(rule, maxsplit=1)]
        if len(sides) == 2 and all(sides):
            remaps.setdefault(*sides)
    return remaps
