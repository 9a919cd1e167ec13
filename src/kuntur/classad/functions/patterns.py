"""Functions on regular expressions, which are in PCRE's dialect and match bytes."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING

from kuntur.classad.errors import BadArgument, LimitExceeded
from kuntur.classad.frames import Frame
from kuntur.classad.functions import string_lists
from kuntur.classad.functions.builtin import check_length
from kuntur.classad.limits import PATTERN_SIZE_MAX
from kuntur.classad.values import UNDEFINED, Val, from_bytes, to_bytes

if TYPE_CHECKING:
    from regex import Match, Pattern

_STEPS_PER_PATTERN_CHARACTER = 10
_STEPS_PER_SEARCH = 10

_PCRE_ESCAPE = rb"(?s)\\(?:Q(.*?)(?:\\E|\Z)|x\{([0-9a-fA-F]{1,2})\}|k[<{'](\w+)[>}']|.)"
_RESPELT = {rb"\Z": rb"(?=\n?\Z)", rb"\e": rb"\x1b", rb"\E": b"", rb"\N": rb"[^\n]", rb"\H": rb"[^\t ]"}
# In a verbose pattern, space and comments may come anywhere, even between digits.
_COUNTED_REPEAT = rb"(?:(?<![)}\s])()|)\{((?:[\d\s]|#.*)++)"


class Matcher:
    """A pattern whose searches draw on an evaluation's budgets."""

    def __init__(self, frame: Frame, pattern: str, options: str) -> None:
        self._evaluation = frame.evaluation
        self._evaluation.spend(len(pattern) * _STEPS_PER_PATTERN_CHARACTER)
        compiled = _compile(pattern, "".join(flag for flag in "imsx" if flag in options))
        if compiled is None:
            raise BadArgument
        self._pattern = compiled

    def found_in(self, subject: bytes) -> bool:
        return next(self.matches(subject), None) is not None

    def matches(self, subject: bytes) -> Iterator[Match[bytes]]:
        evaluation = self._evaluation
        scanner = self._pattern.finditer(subject, timeout=evaluation.regex_seconds_left)
        while True:
            evaluation.spend(_STEPS_PER_SEARCH)
            # Processor time, so that a busy machine does not turn a sound match into an error.
            started = time.thread_time()
            try:
                match = next(scanner, None)
            except (TimeoutError, MemoryError):
                raise LimitExceeded from None
            evaluation.regex_seconds_left -= time.thread_time() - started
            if evaluation.regex_seconds_left <= 0:
                raise LimitExceeded
            if match is None:
                return
            yield match


@lru_cache(maxsize=128)
def _compile(pattern: str, flags: str) -> Pattern[bytes] | None:
    import regex

    source = re.sub(_PCRE_ESCAPE, _respell, to_bytes(pattern))
    if _unrolled_size(source) > PATTERN_SIZE_MAX:
        raise LimitExceeded
    try:
        return regex.compile(source, sum(getattr(regex, flag.upper()) for flag in flags), cache_pattern=False)
    except RecursionError:
        raise LimitExceeded from None
    except (
        Exception
    ):  # Besides its own error, `regex` raises ValueError, KeyError and others on bad patterns.
        return None


def _respell(escape: re.Match[bytes]) -> bytes:
    """Spell an escape that only PCRE knows so that `regex` knows it."""
    literal, hexadecimal, group = escape.groups()
    if literal is not None:
        return re.escape(literal)
    if hexadecimal:
        return rb"\x" + hexadecimal.zfill(2)
    return b"(?P=%s)" % group if group else _RESPELT.get(escape[0], escape[0])


def _unrolled_size(source: bytes) -> int:
    """An upper bound on the size that `regex` compiles to, as it copies what a count such as {9} repeats."""
    if len(source) > PATTERN_SIZE_MAX:
        return len(source)
    added, factors = 0, []
    for repeat in re.finditer(_COUNTED_REPEAT, source):
        count = int(b"0" + re.sub(rb"\s|#.*", b"", repeat[2]).lstrip(b"0")[:9])
        if repeat[1] is None:
            factors.append(max(count, 1))
        else:
            added += count
    return (len(source) + added) * prod(factors)


def search(frame: Frame, pattern: str, subject: str, options: str = "") -> bool:
    return Matcher(frame, pattern, options).found_in(to_bytes(subject))


def search_list(frame: Frame, pattern: str, members: list[Val], options: str = "") -> Val:
    matcher = Matcher(frame, pattern, options)
    for member in members:
        if isinstance(member, str):
            if matcher.found_in(to_bytes(member)):
                return True
        elif member is not UNDEFINED:
            raise BadArgument
    return UNDEFINED if UNDEFINED in members else False


def search_string_list(
    frame: Frame, pattern: str, string: str, delimiters: str = string_lists.DELIMITERS, options: str = ""
) -> Val:
    matcher = Matcher(frame, pattern, options.lower())
    items = string_lists.items(string, delimiters)
    return any(map(matcher.found_in, items)) if items else UNDEFINED


def substitute(
    implied: str, frame: Frame, pattern: str, subject: str, template: str, options: str = ""
) -> str:
    """Fill in the template for the first match, or with option g for all. Option f keeps the text between."""
    keep_rest, every_match = ("f" in implied + options), ("g" in implied + options)
    data = to_bytes(subject)
    pieces = re.split(rb"\\([0-9])", to_bytes(template))
    output = bytearray()
    position = 0
    for match in Matcher(frame, pattern, options).matches(data):
        frame.evaluation.spend(len(pieces))
        if keep_rest:
            output += data[position : match.start()]
        for index, piece in enumerate(pieces):
            output += _group(match, int(piece)) if index % 2 else piece
            check_length(len(output))
        position = match.end()
        if not every_match:
            break
    return from_bytes(bytes(output + data[position:] if keep_rest else output))


def _group(match: Match[bytes], number: int) -> bytes:
    """A group that took no part is empty, unless no later group did either."""
    if all(match.start(later) < 0 for later in range(number, match.re.groups + 1)):
        raise BadArgument
    return match[number] or b""
