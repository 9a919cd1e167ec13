"""Functions on regular expressions, which are in PCRE's dialect and match bytes."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kuntur.classad.errors import BadArgument, LimitExceeded
from kuntur.classad.frames import Frame
from kuntur.classad.functions import pcre, string_lists
from kuntur.classad.functions.builtin import check_length
from kuntur.classad.values import UNDEFINED, Val, from_bytes, to_bytes

if TYPE_CHECKING:
    from regex import Match

_STEPS_PER_PATTERN_CHARACTER = 10
_STEPS_PER_SEARCH = 10


class Matcher:
    """A pattern whose searches draw on an evaluation's budgets."""

    def __init__(self, frame: Frame, pattern: str, options: str) -> None:
        self._evaluation = frame.evaluation
        self._evaluation.spend(len(pattern) * _STEPS_PER_PATTERN_CHARACTER)
        compiled = pcre.compile_pattern(pattern, pcre.FLAGS.intersection(options))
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
