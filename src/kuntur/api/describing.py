"""Python values as submit commands and items. Commands may hold macros, but an item is only ever text."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Number
from typing import TypeAlias

from kuntur.api.ads import text_of
from kuntur.classad import ExprTree, engine
from kuntur.errors import KunturError
from kuntur.language.arguments import fenced
from kuntur.language.mistakes import excerpt
from kuntur.language.submit.commands import COMMAND_BY_KEY
from kuntur.language.submit.items import VARIABLES_MAX, Items

Text: TypeAlias = "str | int | float | os.PathLike[str]"
Command: TypeAlias = "Text | ExprTree | Sequence[Text] | Mapping[str, Text] | None"
Item: TypeAlias = "Text | Mapping[str, Text]"

_RESERVED_CHARACTER = re.compile("[\0-\3]")
_VARIABLE = re.compile(r"\+?[A-Za-z_][\w.]*", re.ASCII)
_REMAP_SEPARATOR = re.compile("[;=]")


def commands(given: Mapping[str, Command], attributes: Mapping[str, object] | None) -> list[tuple[str, str]]:
    return [
        *((name, command(name, value)) for name, value in given.items() if value is not None),
        *((f"+{name}", _attribute(name, value)) for name, value in (attributes or {}).items()),
    ]


def command(name: str, value: Command) -> str:
    known = COMMAND_BY_KEY.get(name.lower())
    if name.lower() == "queue":
        raise TypeError("queue is not a command: give count= or items=")
    if isinstance(value, ExprTree):
        return engine.to_old(repr(value))
    if isinstance(value, Mapping):
        pairs = [(text(key, name), text(member, name)) for key, member in value.items()]
        if known in ("environment", "env"):
            if odd := [key for key, _ in pairs if not key or "=" in key]:
                raise KunturError(f"{odd[0]!r} cannot be the name of an environment variable. Rename it.")
            return fenced(map("=".join, pairs))
        if known == "transfer_output_remaps":
            rules = ("=".join(_REMAP_SEPARATOR.sub(r"\\\g<0>", side) for side in pair) for pair in pairs)
            return f'"{";".join(rules)}"'
    elif isinstance(value, Sequence) and not isinstance(value, str | bytes) and known != "shell":
        words = [text(word, name) for word in value]
        if known in ("arguments", "environment", "env"):
            return fenced(words)
        if odd := [word for word in words if "," in word]:
            raise KunturError(f"{name} cannot list {excerpt(odd[0])!r}, since it has a comma. Rename it.")
        return ",".join(words) or ('""' if known == "transfer_output_files" else "")
    return text(value, name)


def _attribute(name: str, value: object) -> str:
    if isinstance(value, str | os.PathLike):
        return fenced([text(value, name)])
    written = engine.to_old(text_of(value))
    return written if isinstance(value, ExprTree) else literal(written)


def text(value: object, name: str) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str | Number):
        raise TypeError(f"{name} cannot take a {type(value).__name__}: give text, a path or a number")
    if _RESERVED_CHARACTER.search(written := value if isinstance(value, str) else str(value)):
        raise KunturError(f"A value of {name} holds a control character below 0x04. Put such data in a file.")
    return written


def literal(text: str) -> str:
    """Keeps both the submit language and the matched machine from expanding anything."""
    return text.replace("$$(", "$$(DOLLARDOLLAR)(").replace("$", "$(DOLLAR)") if "$" in text else text


def items(count: int | None, given: Iterable[Item] | None, *, are_literal: bool = True) -> Items | None:
    """None leaves it to the description's own queue statements."""
    if count is not None and (not isinstance(count, int) or count < 0):
        raise KunturError(f"count cannot be {count!r}. Give a whole number, 0 or more.")
    if given is None:
        return None if count is None else Items(count)
    if isinstance(given, str | bytes | Mapping):
        raise TypeError(f"items are a list of values or of dicts, not one {type(given).__name__}")
    table = _table([item if isinstance(item, Mapping) else {"Item": item} for item in given])
    columns = [[text(value, name) for value in column] for name, column in table.items()]
    rows = columns[0] if columns else []
    if are_literal:
        columns = [list(map(literal, column)) for column in columns]
    names = [name.replace("+", "MY.") for name in table]
    return Items(1 if count is None else count, range(len(rows)), rows, names, columns)


def _table(rows: list[Mapping[str, Text]]) -> dict[str, list[Text]]:
    if not rows:
        return {}
    names = rows[0].keys()
    if not 0 < len(names) <= VARIABLES_MAX:
        raise KunturError(f"An item has {len(names):,} names. Give from 1 to {VARIABLES_MAX:,}.")
    for name in names:
        if not isinstance(name, str) or not _VARIABLE.fullmatch(name):
            raise KunturError(f"{name!r} cannot be the name of a macro. Use letters, digits and _ in items.")
    if len({name.lower() for name in names}) < len(names):
        raise KunturError("Two names of an item differ only in case, which macros do not. Rename one.")
    for index, row in enumerate(rows):
        if row.keys() != names:
            raise KunturError(
                f"Item {index} has {list(row)}, but item 0 has {list(names)}. Give all the same."
            )
    return {name: [row[name] for row in rows] for name in names}
