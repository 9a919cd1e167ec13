"""Typed values from a setting's text. Each reader raises BadValue, with a cause that follows the text."""

import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TypeVar

from kuntur.classad import engine
from kuntur.language.mistakes import BadValue, closest, excerpt

T = TypeVar("T")

KIB = 1 << 10
MIB = 1 << 20

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_INTEGER_LIMIT = 1 << 63
_SIZE = re.compile(
    r"(?=\.?[0-9])([0-9]{0,20})(?:\.([0-9]{0,20}))?\s*(?:([KMGT])B?)?", re.IGNORECASE | re.ASCII
)
_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
_BOOLEANS = {"true": True, "yes": True, "t": True, "false": False, "no": False, "f": False}
_ALREADY_CANONICAL = re.compile(r'0|[1-9][0-9]{0,17}|"[ !#-\[\]-~]*"')
_PLAIN_STRING = re.compile(r'"[^"\\]*"')
_LIST_ITEM = re.compile(r"[^,\s]+")
_EXPRESSION_REMEDIES = (
    (re.compile(r"[“”‘’]"), 'Replace the typographic quotes with plain ones (")'),
    (re.compile(r"(?<![=!<>?])=(?![=?!])"), "Compare with ==, not with ="),
    (re.compile(r"\s#"), "Put the comment on a line of its own"),
    (re.compile(r"^[\w\s./:@,-]+$"), "If it is meant as text, put it in double quotes"),
    (re.compile(r""), "Check its brackets, quotes and operators"),
)


def evaluated(text: str, ad: dict[str, str] | None = None) -> object:
    """The value of `text` as an expression, which may refer to `ad`; None if it is no expression."""
    try:
        return engine.evaluate(engine.parse_old(text), engine.TextScope(ad or {}))
    except engine.ExpressionError:
        return None


def integer(text: str) -> int:
    if _INTEGER.fullmatch(text):
        return int(text)
    value = evaluated(text)
    if isinstance(value, int | float) and abs(value) < _INTEGER_LIMIT:
        return int(value)
    raise BadValue(f"{excerpt(text)!r} is not a whole number", "Give a number, or arithmetic on numbers")


def real(text: str) -> float:
    value = int(text) if _INTEGER.fullmatch(text) else evaluated(text)
    if isinstance(value, int | float) and math.isfinite(value):
        return float(value)
    raise BadValue(f"{excerpt(text)!r} is not a number", "Give a number, or arithmetic on numbers")


def truth_word(text: str) -> bool | None:
    return _BOOLEANS.get(text.lower())


def boolean(text: str) -> bool:
    if (word := truth_word(text)) is not None:
        return word
    if isinstance(value := evaluated(text), int | float):
        return bool(value)
    raise BadValue(f"{excerpt(text)!r} is neither true nor false", "Write true or false")


def size(text: str, unit: int) -> int | None:
    """A size such as `1.5 GB`, rounded up to `unit` bytes, in which a bare number counts. Or None."""
    match = _SIZE.fullmatch(text)
    if match is None:
        return None
    whole, fraction, suffix = match.groups("")
    scaled_bytes = int(whole + fraction) * _UNITS.get(suffix.upper(), unit)
    count: int = -(-scaled_bytes // (unit * 10 ** len(fraction)))
    if count >= _INTEGER_LIMIT:
        raise BadValue(f"{text} is too large", "Check the number and its unit")
    return count


@lru_cache(maxsize=1024)
def expression(text: str) -> str:
    """The canonical text of an expression that a person wrote, in which backslashes escape only quotes."""
    if _ALREADY_CANONICAL.fullmatch(text):
        return text
    try:
        return engine.parse_old(text).text
    except engine.ExpressionError as error:
        remedy = next(remedy for symptom, remedy in _EXPRESSION_REMEDIES if symptom.search(text))
        raise BadValue(f"{excerpt(text)} is not a valid expression: {error.cause}", remedy) from None


@lru_cache(maxsize=256)
def composed(text: str) -> str:
    """The canonical text of an expression that was put together from canonical ones."""
    try:
        return engine.parse(text).text
    except engine.ExpressionError as error:
        raise BadValue(f"the expression is too large: {error.cause}", "Simplify it") from None


def string_value(canonical: str) -> str:
    """The string that an attribute holds, or "" if it holds anything else."""
    if _PLAIN_STRING.fullmatch(canonical):
        return canonical[1:-1]
    if not canonical.startswith('"'):
        return ""
    try:
        value = engine.evaluate(engine.parse(canonical))
    except engine.ExpressionError:
        return ""
    return value if isinstance(value, str) else ""


def choice(meanings: Mapping[str, T]) -> Callable[[str], T]:
    """A reader for one of the lower-case words of `meanings`, written in any case."""

    def read(text: str) -> T:
        if (word := text.lower()) in meanings:
            return meanings[word]
        likely = closest(word, meanings)
        remedy = f"Use one of {', '.join(meanings)}"
        raise BadValue(
            f"{excerpt(text)!r} is not a known value",
            f"Did you mean {likely}? {remedy}" if likely else remedy,
        )

    return read


def unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def words(text: str) -> list[str]:
    """The items of a list that commas or white space separate."""
    return _LIST_ITEM.findall(text)
