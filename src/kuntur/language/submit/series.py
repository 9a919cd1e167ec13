"""A value for each job of a `queue` statement, held as briefly as it can be.

A series is a list spread evenly over the jobs: one element serves them all, or there is one for each
item row, or one for each job. Text may be shorter still, with a mark where each job's number goes.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any, TypeVar

from kuntur.classad import engine
from kuntur.language import values
from kuntur.language.mistakes import BadValue
from kuntur.protocol.jobs import PROC_MARK, STEP_MARK, SUBMISSION_BYTES_MAX

T = TypeVar("T")
Series = list

_FIRST = itemgetter(0)
_REMEMBERED = 4096
_MARK = re.compile(f"([{PROC_MARK}{STEP_MARK}])")
# The parser takes these private-use characters inside a string, and nowhere else.
_STAND_INS = {PROC_MARK: "\ue000", STEP_MARK: "\ue001"}
_TO_STAND_INS = str.maketrans(_STAND_INS)
_FROM_STAND_INS = str.maketrans({stand_in: mark for mark, stand_in in _STAND_INS.items()})
_CONFUSES_STAND_INS = re.compile("['\ue000\ue001]")


class BadElement(BadValue):
    """A mistake in the `index`-th element of a series of `length`."""

    def __init__(self, mistake: BadValue, index: int, length: int) -> None:
        super().__init__(mistake.cause, mistake.remedy)
        self.index = index
        self.length = length


def spread(series: Series[T], length: int) -> Iterable[T]:
    if len(series) == 1:
        return repeat(series[0], length)
    if len(series) == length:
        return series
    return chain.from_iterable(map(repeat, series, repeat(length // len(series))))


def combine(function: Callable[..., T], *inputs: Series[Any]) -> Series[T]:
    """Applies a pure function element by element, and only once to elements that keep coming back."""
    length = max(map(len, inputs))
    if length == 1:
        return [function(*map(_FIRST, inputs))]
    beginning = list(islice(zip(*(spread(series, length) for series in inputs), strict=True), _REMEMBERED))
    if len(set(beginning)) <= len(beginning) // 2:
        function = lru_cache(maxsize=_REMEMBERED)(function)
    return collect(map(function, *(spread(series, length) for series in inputs)), length)


def collect(elements: Iterable[T], length: int) -> Series[T]:
    series: Series[T] = []
    try:
        series.extend(elements)
    except BadValue as mistake:
        raise BadElement(mistake, len(series), length) from None
    return shortest(series)


def shortest(series: Series[T]) -> Series[T]:
    return series[:1] if series[0] == series[-1] and series.count(series[0]) == len(series) else series


def check_total_length(length: int) -> None:
    if length > SUBMISSION_BYTES_MAX:
        raise BadValue(
            f"the jobs' descriptions come to more than the limit of {SUBMISSION_BYTES_MAX >> 20} MiB",
            "Shorten what differs from job to job, or submit in parts",
        )


def has_marks(text: str) -> bool:
    return PROC_MARK in text or STEP_MARK in text


def with_macros_for_marks(text: str) -> str:
    return text.replace(PROC_MARK, "$(Process)").replace(STEP_MARK, "$(Step)")


def string(text: str) -> str:
    """A ClassAd string, in which marks stay marks."""
    if PROC_MARK not in text and STEP_MARK not in text:
        return engine.quote(text)
    pieces = (piece if has_marks(piece) else engine.quote(piece)[1:-1] for piece in _MARK.split(text))
    return f'"{"".join(pieces)}"'


def strings(texts: Series[str]) -> Series[str]:
    """`string` of each, but quicker when none of them has anything to escape."""
    together = "".join(texts).replace(PROC_MARK, "").replace(STEP_MARK, "")
    if len(engine.quote(together)) == len(together) + len('""'):
        return [f'"{text}"' for text in texts]
    return combine(string, texts)


def expression(text: str) -> str:
    """A canonical expression. Marks may be the whole of it or inside its strings; elsewhere they fail."""
    if not has_marks(text):
        return values.expression(text)
    if text in _STAND_INS:
        return text
    if _CONFUSES_STAND_INS.search(text):
        raise BadValue("the expression needs the job's number", "Expand it for each job")
    return values.expression(text.translate(_TO_STAND_INS)).translate(_FROM_STAND_INS)
