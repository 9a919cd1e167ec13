"""Functions on what a job is started with: its arguments, its environment and its user."""

import re
from collections.abc import Iterable, Mapping
from functools import cache

from kuntur.classad.errors import BadArgument
from kuntur.classad.frames import Frame
from kuntur.classad.values import ERROR, UNDEFINED, Val, to_bytes

_SPACE = " \t\r\n"
_DELIMITERS = tuple("!#$%&*+,-/:;<>?@^`|~\x1f")
_QUOTED = r"'((?:[^']|'')*+)'"
_WORD = rf"(?:[^{_SPACE}']|{_QUOTED})+|(')"


def split_arguments(string: str, syntax: int = 2) -> list[str]:
    """In syntax 1 words end at any space. In syntax 2 single quotes group, and inside them '' is a quote."""
    if syntax == 1:
        return re.findall(f"[^{_SPACE}]+", string)
    words = list(re.finditer(_WORD, string))
    if syntax != 2 or any(word[2] for word in words):
        raise BadArgument
    return [re.sub(_QUOTED, lambda quoted: quoted[1].replace("''", "'"), word[0]) for word in words]


def join_arguments(frame: Frame, members: list[Val], syntax: int = 2) -> str:
    words = [member for member in members if isinstance(member, str)]
    if len(words) != len(members) or syntax not in (1, 2):
        raise BadArgument
    frame.evaluation.spend(sum(map(len, words)))
    if syntax == 2:
        return " ".join(map(_quote, words))
    if any(re.search(f"[{_SPACE}]", word) for word in words):
        raise BadArgument
    return " ".join(words).lstrip()


def _quote(word: str) -> str:
    return re.sub(f"[{_SPACE}']+", lambda run: "'" + run[0].replace("'", "''") + "'", word) or "''"


def convert_environment(string: str) -> str:
    """From `A=1;B=2` to `A=1 B=2`. Leading punctuation takes the place of `;` as the delimiter."""
    delimiter = string[0] if string.startswith(_DELIMITERS) else ";"
    entries = string.replace("\n", delimiter).split(delimiter)
    return _environment(filter(None, (entry.lstrip(_SPACE) for entry in entries)))


def merge_environments(*strings: str | None) -> str:
    return _environment(entry for string in strings for entry in split_arguments(string or ""))


def _environment(entries: Iterable[str]) -> str:
    by_name = {}
    for entry in entries:
        name, equals, _ = entry.partition("=")
        # A `$$(attribute)` may become a whole entry once the job is matched.
        if not name or not (equals or "$$" in entry):
            raise BadArgument
        by_name[to_bytes(name)] = entry
    return " ".join(_quote(by_name[name]) for name in sorted(by_name))


def user_home(user: Val, default: Val = UNDEFINED) -> Val:
    if isinstance(user, str) and user in _local_homes():
        return _local_homes()[user]
    if isinstance(default, str) and default:
        return default
    return UNDEFINED if isinstance(user, str) or user is UNDEFINED else ERROR


@cache
def _local_homes() -> Mapping[str, str]:
    """Read from the file, once, since `pwd` may wait on a directory server for as long as that likes."""
    try:
        with open("/etc/passwd", encoding="utf-8", errors="surrogateescape") as accounts:
            rows = [line.split(":") for line in accounts]
    except OSError:
        return {}
    return {row[0]: row[5] for row in rows if len(row) == 7}


def user_map(map_name: Val, user: Val, preferred: Val = UNDEFINED, default: Val = UNDEFINED) -> Val:
    """Kuntur has no map sets, so this is HTCondor's answer for a user whom the map does not list."""
    return ERROR if map_name is ERROR or user is ERROR else default
