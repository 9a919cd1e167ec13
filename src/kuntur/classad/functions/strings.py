"""Functions on strings. Positions, lengths and order are those of the bytes."""

import re
from collections.abc import Callable
from itertools import dropwhile

from kuntur.classad.frames import Frame
from kuntur.classad.functions.builtin import check_length
from kuntur.classad.functions.conversions import as_text
from kuntur.classad.values import UNDEFINED, ListValue, Special, Val, from_bytes, to_bytes

_DIGITS = b"0123456789"


def concatenate(frame: Frame, *values: Val) -> Val:
    for value in values:
        if isinstance(value, Special):
            return value
    return _joined("", [as_text(frame, value) for value in values])


def join(frame: Frame, *arguments: Val) -> Val:
    """`join(separator, values...)`, `join(separator, list)` or `join(list)`. Undefined values are skipped."""
    values = list(arguments) or [""]
    if len(values) <= 2 and isinstance(last := values[-1], ListValue):
        values = [values[0] if len(values) == 2 else "", *last.members()]
    separator = "" if values[0] is UNDEFINED else as_text(frame, values[0])
    texts = [as_text(frame, value) for value in values[1:] if value is not UNDEFINED]
    if not texts and UNDEFINED in values:
        return UNDEFINED
    # HTCondor writes no separator while the result is still empty.
    return _joined(separator, list(dropwhile(lambda text: not text, texts)))


def _joined(separator: str, texts: list[str]) -> str:
    check_length(sum(map(len, texts)) + len(separator) * (len(texts) - 1))
    joined = separator.join(texts)
    # The halves of a character that substr cut in two may have met again.
    return joined if joined.isascii() else from_bytes(to_bytes(joined))


def substring(string: str, offset: int, length: int | None = None) -> str:
    """A negative offset counts from the end, and a negative length leaves that many off the end."""
    return from_bytes(to_bytes(string)[offset:][:length])


def upper(string: str) -> str:
    return from_bytes(to_bytes(string).upper())


def compare(fold: Callable[[bytes], bytes], left: str, right: str) -> int:
    first, second = fold(to_bytes(left)), fold(to_bytes(right))
    return (first > second) - (first < second)


def compare_versions(left: str, right: str) -> int:
    """Order runs of digits by value, as strverscmp does: with more leading zeros, a run comes earlier."""
    first, second = to_bytes(left) + b"\0", to_bytes(right) + b"\0"
    fork = next((index for index, byte in enumerate(first) if byte != second[index]), None)
    if fork is None:
        return 0
    start = len(first[:fork].rstrip(_DIGITS))
    runs = [_leading(_DIGITS, version[start:]) for version in (first, second)]
    difference = _signed(first[fork]) - _signed(second[fork])
    if not all(runs):
        return difference
    zeros = [len(_leading(b"0", run[:-1])) for run in runs]
    if any(zeros):
        return zeros[1] - zeros[0] or difference
    return len(runs[0]) - len(runs[1]) or difference


def _leading(characters: bytes, data: bytes) -> bytes:
    return data[: len(data) - len(data.lstrip(characters))]


def _signed(byte: int) -> int:
    return byte - 256 if byte > 127 else byte


def version_test(test: Callable[[int, int], bool], left: str, right: str) -> bool:
    return test(compare_versions(left, right), 0)


def version_in_range(version: str, least: str, most: str) -> bool:
    return compare_versions(least, version) <= 0 and compare_versions(version, most) <= 0


def split(string: str, separators: str = ", \t") -> list[str]:
    """Separators run together, but one that is not a space marks an empty field if it comes twice."""
    if not separators:
        return [string] if string else []
    *pieces, rest = re.split(b"([%s])" % re.escape(to_bytes(separators)), to_bytes(string))
    fields = []
    previous = None
    for field, separator in zip(pieces[::2], pieces[1::2], strict=True):
        if field or separator == previous:
            fields.append(field)
        if not separator.isspace():
            previous = separator
    return [from_bytes(field) for field in ([*fields, rest] if rest else fields)]


def split_user_name(name: str) -> list[str]:
    user, _, domain = name.partition("@")
    return [user, domain]


def split_slot_name(name: str) -> list[str]:
    return split_user_name(name) if "@" in name else ["", name]
