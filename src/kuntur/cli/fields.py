"""One expression of `-af` or `-format`, and the ways to print its value."""

import math
import re
from collections.abc import Callable, Mapping

from kuntur.classad import engine
from kuntur.classad.engine import Val
from kuntur.cli import terminal
from kuntur.cli.flags import UsageError
from kuntur.cli.records import Cell, Record
from kuntur.cli.selecting import parse_expression

_ESCAPE = re.compile(r"""\\(x[0-9a-fA-F]{1,2}|[0-7]{1,3}|[abfnrtv\\'"?])""")
_ESCAPED_LETTERS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_CONVERSION = re.compile(r"%%|%([-+ #0']*)(\d{0,4})(\.\d{0,4})?(hh?|ll?|[Lqjzt])?(.?)", re.DOTALL)


class Field:
    def __init__(self, text: str, flag: str) -> None:
        self._expression = parse_expression(text, flag)
        references = engine.references(self._expression)
        self._is_volatile = references.volatile
        names = {*references.my, *references.bare}
        self._attribute = text if names == {text.lower()} else None
        # None if the expression works out the names as it runs, and so may need any of them.
        self.attributes = None if references.dynamic else names

    def value(self, record: Record) -> Val:
        if self._attribute:
            return record.value(self._attribute)
        record.varies |= self._is_volatile
        return engine.evaluate(self._expression, record)

    def plain(self, record: Record) -> str:
        """The value, with no quotes round a string."""
        value = self.value(record)
        return value if isinstance(value, str) else _old_text(value)

    def quoted(self, record: Record) -> str:
        return _old_text(self.value(record))

    def raw(self, record: Record) -> str:
        """The expression itself, or the one that the attribute holds."""
        if not self._attribute:
            return self._expression.old_text
        return engine.to_old(record.text(self._attribute) or "undefined")

    def string(self, record: Record) -> str | None:
        """For `%s`, which shows an attribute that is not a string unevaluated, as HTCondor's does."""
        if isinstance(value := self.value(record), str):
            return value
        return self.raw(record) if self._attribute and record.text(self._attribute) else None

    def real(self, record: Record) -> float | None:
        value = self.value(record)
        return value if isinstance(value, int | float) else None

    def integer(self, record: Record) -> int | None:
        value = self.real(record)
        return int(value) if value is not None and math.isfinite(value) else None

    def unsigned(self, record: Record) -> int | None:
        value = self.integer(record)
        return value if value is None or value >= 0 else value % 2 ** (32 if value >= -(2**31) else 64)


def _old_text(value: Val) -> str:
    return str(value) if type(value) is int else engine.to_old(engine.value_text(value))


_Reading = Callable[[Field, Record], object]


def _shown(show: Callable[[int], str]) -> _Reading:
    return lambda field, record: None if (value := field.integer(record)) is None else show(value)


# For each of printf's letters, how to read the field, and the letter that Python prints it with.
_CONVERSIONS: Mapping[str, tuple[_Reading, str]] = {
    "s": (Field.string, "s"),
    "v": (Field.plain, "s"),
    "V": (Field.quoted, "s"),
    **dict.fromkeys("rR", (Field.raw, "s")),
    **dict.fromkeys("di", (Field.integer, "d")),
    **{letter: (Field.unsigned, letter) for letter in "uoxX"},
    **{letter: (Field.real, letter) for letter in "eEfFgG"},
    "c": (_shown(lambda code: chr(code % 256)), "s"),
    "T": (_shown(lambda seconds: terminal.duration(seconds).rjust(12)), "s"),
    "Y": (_shown(terminal.date), "s"),
}


def printf_cell(pattern: str, field: Field) -> Cell:
    """Where the value does not suit the conversion, none of the pattern is printed, only its padding."""
    text = _ESCAPE.sub(_unescape, pattern)
    conversions = [match for match in _CONVERSION.finditer(text) if match[0] != "%%"]
    if not conversions:
        return lambda record: text
    if len(conversions) > 1:
        raise UsageError(f"-format {pattern!r} has several conversions. Give each its own -format.")
    (match,) = conversions
    flags, width, precision, _, letter = match.groups("")
    if letter not in _CONVERSIONS:
        raise UsageError(
            f"-format {pattern!r} has the unknown conversion {match[0]!r}. "
            "Use %s, %d, %f or %v, or %% for a percent sign."
        )
    read, python_letter = _CONVERSIONS[letter]
    conversion = "%" + flags.replace("'", "") + width + precision + python_letter
    template = text[: match.start()] + conversion + text[match.end() :]
    blank = " " * int(width or 0)
    return lambda record: blank if (value := read(field, record)) is None else template % (value,)


def _unescape(match: re.Match[str]) -> str:
    body = match[1]
    if body[0] == "x":
        return chr(int(body[1:], 16))
    return chr(int(body, 8)) if body.isdigit() else _ESCAPED_LETTERS.get(body, body)
