"""The `queue` statement: `queue [count] [names] in|from|matching [options] [slice] items`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kuntur.errors import Location
from kuntur.language import values
from kuntur.language.lines import Lines, decode, item_lines
from kuntur.language.macros import Macros
from kuntur.language.mistakes import BadValue, Warnings, excerpt
from kuntur.language.reader import load

VARIABLES_MAX = 1_000

_KEYWORD = re.compile(r"(?<!\S)(in|from|matching)(?=[\s(\[]|$)", re.IGNORECASE)
_TOKEN = re.compile(r"[\s,]+|[^\s,]+")
_VARIABLE = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)
_BOUND = r"\s*+([+-]?[0-9]{1,18})?\s*+"
_SLICE = re.compile(rf"\[{_BOUND}(?::{_BOUND}(?::{_BOUND})?)?\](?![*?])")
_KIND = re.compile(r"(files|dirs|any)(?=[\s(])", re.IGNORECASE)
_TABLE = re.compile(r"table(?:\(([^)]*)\)|(?=\s))", re.IGNORECASE)
_UNIT_SEPARATOR = "\x1f"
_ONLY_SEPARATORS = ", \t;"


class Items(NamedTuple):
    """Each row makes `repeat` jobs. `numbers` are the rows' places before any slice was taken."""

    repeat: int
    numbers: range = range(1)
    rows: Sequence[str] = ()
    names: Sequence[str] = ()
    columns: Sequence[list[str]] = ()


class _Layout(NamedTuple):
    """How rows split into fields, and which of them names the fields."""

    header: int | None = None
    skip: int = 0
    separator: str = ","
    blanks_separate: bool = True
    trim: bool = True


_TABLE_LAYOUT = _Layout(header=0, blanks_separate=False)
_NAMED_LAYOUTS = {"standard": _Layout(), "csv": _Layout(blanks_separate=False)}


class QueueStatement:
    def __init__(self, macros: Macros, warnings: Warnings, where: Location) -> None:
        self._macros = macros
        self._warnings = warnings
        self._where = where
        self._slice = slice(None)
        self._layout = _Layout()
        self._kind = ""

    def read(self, arguments: str, rest: Lines) -> Items:
        """`rest` supplies the items of a list that goes on over the following lines."""
        text = self._macros.expand(arguments).strip()
        keyword = _KEYWORD.search(text)
        if keyword is None:
            return Items(_count(text))
        form = keyword[1].lower()
        count, names = _count_and_names(text[: keyword.start()])
        source = self._take_options(form, text[keyword.end() :].strip())
        if form == "from":
            rows = self._rows(source, rest)
            if self._layout.header is not None:
                names, rows = self._take_header(rows, self._layout.header)
            rows = rows[self._layout.skip :]
        else:
            listed = _inline_lines(source, rest) if source.startswith("(") else [source]
            rows = [word for line in listed for word in values.words(line)]
            rows = self._matches(rows) if form == "matching" else rows
        names = names or ["Item"]
        chosen = rows[self._slice]
        return Items(count, range(len(rows))[self._slice], chosen, names, self._columns(chosen, names))

    def _take_options(self, form: str, text: str) -> str:
        while True:
            if option := _SLICE.match(text):
                self._slice = slice(*(None if bound is None else int(bound) for bound in option.groups()))
                if self._slice.step is not None and self._slice.step <= 0:
                    raise BadValue(f"the slice {option[0]} does not go forward", "Give a step of 1 or more")
            elif form == "matching" and (option := _KIND.match(text)):
                self._kind = option[1].lower()
            elif form == "from" and (option := _TABLE.match(text)):
                self._layout = _table_layout(option[1] or "")
            elif form != "matching" and text.startswith("["):
                raise BadValue(
                    f"{excerpt(text)} does not begin with a valid slice", "Write [start:stop:step]"
                )
            elif not text and form == "from":
                raise BadValue("nothing follows `from`", "Name a file of items, or list them in parentheses")
            else:
                return text
            text = text[option.end() :].lstrip()

    def _rows(self, source: str, rest: Lines) -> list[str]:
        if source.startswith("("):
            lines = _inline_lines(source, rest)
        else:
            host = self._macros.host
            text = decode(host.read_stdin(), "<stdin>") if source == "-" else load(host, source)
            lines = item_lines(text)
            if text.startswith("#") or "\n#" in text:
                cause = f"{source} has a line that begins with #, which there is a row like any other"
                self._warnings.add(self._where, cause=cause, remedy="Remove it if it is a comment")
        # A spreadsheet writes a blank row as its separators alone.
        return [line for line in lines if line.strip(_ONLY_SEPARATORS)]

    def _take_header(self, rows: list[str], header: int) -> tuple[list[str], list[str]]:
        if header >= len(rows):
            raise BadValue(f"the table has no row {header} to name its columns", "Check the file and header=")
        names = [name.strip() for name in re.split(_separator(self._layout), rows[header])]
        for name in names:
            if not _VARIABLE.fullmatch(name):
                raise BadValue(
                    f"the table's heading {excerpt(name)!r} cannot be a variable's name",
                    "Use only letters, digits and _, or give another separator: TABLE(sep=;)",
                )
        return names, rows[header + 1 :]

    def _matches(self, patterns: list[str]) -> list[str]:
        kind = self._kind or self._setting("submit_match_directories", "any").lower()
        kind = {"never": "files", "no": "files", "false": "files", "only": "dirs"}.get(kind, kind)
        found = []
        for pattern in patterns:
            names = self._macros.host.glob(pattern)
            if kind in ("files", "dirs"):
                names = [name for name in names if name.endswith(("/", "\\")) == (kind == "dirs")]
            if not names:
                cause, remedy = f"nothing matches {excerpt(pattern)}", "Check the pattern and the directory"
                if values.boolean(self._setting("submit_fail_empty_matches", "false")):
                    raise BadValue(cause, remedy)
                self._warnings.add(self._where, cause=cause, remedy=remedy, topic="no match")
            found += names
        if values.boolean(self._setting("submit_allow_duplicate_matches", "false")):
            return found
        return list(dict.fromkeys(found))

    def _setting(self, name: str, default: str) -> str:
        return self._macros.expand(f"$({name}:$({name.replace('_', '')}:{default}))").strip()

    def _columns(self, rows: list[str], names: list[str]) -> list[list[str]]:
        """The last variable takes the rest of its row."""
        if len(names) > VARIABLES_MAX:
            raise BadValue(f"there are more than {VARIABLES_MAX:,} variables", "Use fewer")
        if len(names) == 1 or not rows:
            return [rows for _ in names]
        layout = self._layout
        if layout == _Layout() and _UNIT_SEPARATOR in rows[0]:
            layout = _Layout(separator=_UNIT_SEPARATOR, blanks_separate=False)
        columns = _split(rows, len(names), layout)
        self._warn_of_odd_rows(rows, names[-1], columns[-1])
        return columns

    def _warn_of_odd_rows(self, rows: list[str], last_name: str, last_column: list[str]) -> None:
        """Rows mean what they do in HTCondor, which is not always what a spreadsheet meant by them."""
        if '","' in rows[0]:
            cause = f"quotes group nothing in the row {excerpt(rows[0])!r}, and stay in its values"
            remedy = "Save the items without quotes"
        elif not all(last_column):
            cause = f"the row {excerpt(rows[last_column.index('')])!r} has no value for {last_name}"
            remedy = "If it should have, separate its values with commas or spaces"
        elif all(value.endswith(",") for value in last_column):
            cause, remedy = f"every value of {last_name} ends in a comma", "Remove the one after each row"
        else:
            return
        self._warnings.add(self._where, cause=cause, remedy=remedy, topic=remedy)


def _count(text: str) -> int:
    try:
        count = values.integer(text) if text else 1
    except BadValue as mistake:
        raise BadValue(
            f"the count {mistake.cause}", "Write `queue COUNT`, or `queue NAME in|from|matching ITEMS`"
        ) from None
    if count < 0:
        raise BadValue(f"the count {count} is negative", "Give 0 or more")
    return count


def _count_and_names(text: str) -> tuple[int, list[str]]:
    tokens, names = _TOKEN.findall(text), []
    while tokens and (_VARIABLE.fullmatch(tokens[-1]) or not values.words(tokens[-1])):
        names += values.words(tokens.pop())
    return _count("".join(tokens)), names[::-1]


def _inline_lines(opening: str, rest: Lines) -> list[str]:
    if opening.endswith(")"):
        return [opening[1:-1].strip()]
    lines = [opening[1:].strip()]
    for line in rest:
        if line.startswith(")"):
            return lines
        lines.append(line)
    raise BadValue("the list of items never ends", "Put ) on a line of its own after the last item")


def _table_layout(options: str) -> _Layout:
    layout = _TABLE_LAYOUT
    for option in filter(None, map(str.strip, options.split(","))):
        name, _, value = map(str.strip, option.partition("="))
        match name.lower():
            case named if named in _NAMED_LAYOUTS:
                layout = _NAMED_LAYOUTS[named]
            case "header":
                row = -1 if value.lower() == "none" else values.integer(value)
                layout = layout._replace(header=row if row >= 0 else None)
            case "skip":
                layout = layout._replace(skip=max(values.integer(value), 0))
            case "trim":
                layout = layout._replace(trim=values.boolean(value))
            case "comma_sep" if values.boolean(value):
                layout = layout._replace(separator=",")
            case "comma_sep":
                layout = layout._replace(separator=",", blanks_separate=True)
            case "sep" if value:
                layout = layout._replace(separator=value[0])
            case _:
                raise BadValue(
                    f"{excerpt(option)} is not an option of TABLE", "Use csv, header=, skip=, sep= or trim="
                )
    return layout


def _separator(layout: _Layout) -> str:
    separator = re.escape(layout.separator)
    if layout.blanks_separate:
        return rf"[ \t]*+{separator}[ \t]*+|[ \t]++"
    return rf"{separator}[ \t]*+" if layout.trim else separator


def _split(rows: list[str], width: int, layout: _Layout) -> list[list[str]]:
    """One search of all the rows together, which is several times faster than a split of each."""
    ends = re.escape(layout.separator) + (r" \t" if layout.blanks_separate else "")
    field = rf"([^{ends}\n]*+)(?:{_separator(layout)})?"
    fields = re.findall(rf"^{field * (width - 1)}(.*)", "\n".join(rows), re.MULTILINE)
    columns = [[row[index] for row in fields] for index in range(width)]
    if layout.trim and not layout.blanks_separate:
        return [[value.rstrip(" \t") for value in column] for column in columns]
    return columns
