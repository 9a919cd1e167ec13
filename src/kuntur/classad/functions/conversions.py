"""Turning a value of one type into another."""

import re

from kuntur.classad.errors import BadArgument
from kuntur.classad.frames import Frame
from kuntur.classad.spelling import NEW
from kuntur.classad.syntax import as_expr
from kuntur.classad.times import AbsTime, RelTime
from kuntur.classad.values import INTEGER_MAX, INTEGER_MIN, UNDEFINED, Special, Val, lower

# What C's strtod takes from the front of a string.
_NUMBER_PREFIX = r"""(?aix) \s*+ ( [-+]? (?:
    (0x (?:[\da-f]+\.?[\da-f]* | \.[\da-f]+) (?:p[-+]?\d+)?)
  | (?:\d+\.?\d* | \.\d+) (?:e[-+]?\d+)?
  | inf | nan
))"""


def as_real(value: Val) -> float:
    if isinstance(value, (int, float)):
        return float(value)
    if isinstance(value, (AbsTime, RelTime)):
        return float(int(value.seconds))
    if isinstance(value, str) and (match := re.match(_NUMBER_PREFIX, value)):
        return float.fromhex(match[1]) if match[2] else float(match[1])
    raise BadArgument


def as_integer(value: Val) -> int:
    if isinstance(value, int):
        return int(value)
    # A detour through a real would lose the last digits of a large integer.
    if isinstance(value, str) and re.fullmatch(r"[-+]?[0-9]{1,19}", value):
        return truncate(int(value))
    return truncate(as_real(value))


def truncate(number: float) -> int:
    """As in HTCondor, whatever does not fit in 64 bits becomes the least integer."""
    return int(number) if INTEGER_MIN <= number <= INTEGER_MAX else INTEGER_MIN


def as_text(frame: Frame, value: Val) -> str:
    if isinstance(value, (str, AbsTime, RelTime)):
        return str(value)
    if isinstance(value, Special):
        raise BadArgument
    expr = as_expr(value)
    frame.evaluation.spend(expr.weight)
    return expr.render(NEW)


def as_boolean(value: Val) -> Val:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(lower(value), UNDEFINED)
    if isinstance(value, (int, float, RelTime)):
        return as_real(value) != 0
    raise BadArgument
