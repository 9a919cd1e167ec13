"""Functions on numbers."""

import math
from collections.abc import Callable

from kuntur.classad.errors import BadArgument
from kuntur.classad.functions.conversions import as_real, truncate
from kuntur.classad.values import ListValue, Val, wrap

_NEGLIGIBLE_QUANTUM = 1e-8


def rounded(rounding: Callable[[float], int], value: Val) -> int:
    if type(value) is int:
        return value
    real = as_real(value)
    return truncate(rounding(real) if math.isfinite(real) else real)


def power(base: Val, exponent: Val) -> int | float:
    real = _real_power(as_real(base), as_real(exponent))
    if type(base) is int and type(exponent) is int and exponent >= 0:
        return rounded(round, real)
    return real


def _real_power(base: float, exponent: float) -> float:
    """C's pow, which gives an infinity or NaN where Python's raises."""
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        if base < 0 and not exponent.is_integer():
            return math.nan
        return math.copysign(math.inf, base) if exponent % 2 == 1 else math.inf


def quantize(value: Val, quantum: Val) -> Val:
    """Round up to a multiple; or to the first member of a list that suffices, else a multiple of the last."""
    real = as_real(value)
    if isinstance(quantum, ListValue):
        steps = quantum.members()
        for step in steps:
            if as_real(step) >= real:
                return step
        quantum = steps[-1] if steps else 0
    size = as_real(quantum)
    if abs(size) <= _NEGLIGIBLE_QUANTUM:
        return value
    if type(value) is int and type(quantum) is int:
        return wrap(-(-value // quantum) * quantum)
    multiples = real / size
    return math.copysign(math.ceil(multiples) if math.isfinite(multiples) else multiples, multiples) * size


def random_below(bound: Val = 1.0) -> int | float:
    import random

    if type(bound) is int and bound > 0:
        return random.randrange(bound)
    if isinstance(bound, float) and bound > 0:
        return random.random() * bound
    raise BadArgument
