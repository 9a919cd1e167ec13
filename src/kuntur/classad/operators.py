"""The operators that always evaluate all their operands, as functions from values to a value."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from kuntur.classad.times import AbsTime, RelTime
from kuntur.classad.values import (
    ERROR,
    INTEGER_MAX,
    UNDEFINED,
    AdValue,
    ListValue,
    Special,
    Val,
    to_bytes,
    truth,
    wrap,
)

Binary: TypeAlias = Callable[[Val, Val], Val]


def mismatch(left: Val, right: Val) -> Special:
    """The result for operands of the wrong types: undefined if one of them is, unless one is an error."""
    if left is ERROR or right is ERROR:
        return ERROR
    return UNDEFINED if left is UNDEFINED or right is UNDEFINED else ERROR


def _comparison(compare: Callable[[Any, Any], bool]) -> Binary:
    def apply(left: Val, right: Val) -> Val:
        if type(left) is int and type(right) is int:
            return compare(left, right)
        if isinstance(left, str) and isinstance(right, str):
            if left.isascii() and right.isascii():
                return compare(left.lower(), right.lower())
            return compare(to_bytes(left).lower(), to_bytes(right).lower())
        if isinstance(left, (int, float)) and isinstance(right, (int, float)):
            return compare(float(left), float(right))
        if isinstance(left, (AbsTime, RelTime)) and isinstance(right, type(left)):
            return compare(left.seconds, right.seconds)
        return mismatch(left, right)

    return apply


def _identical(left: Val, right: Val) -> Val:
    if type(left) is not type(right):
        return False
    return ERROR if isinstance(left, (ListValue, AdValue)) else left == right


def _not_identical(left: Val, right: Val) -> Val:
    identical = _identical(left, right)
    return ERROR if identical is ERROR else not identical


def _divide_integers(dividend: int, divisor: int) -> int:
    quotient = abs(dividend) // abs(divisor)
    return min(quotient, INTEGER_MAX) if (dividend < 0) == (divisor < 0) else -quotient


def _remainder(dividend: int, divisor: int) -> int:
    remainder = abs(dividend) % abs(divisor)
    return -remainder if dividend < 0 else remainder


def _divide_reals(dividend: float, divisor: float) -> float:
    """IEEE 754 division, which Python's `/` refuses when the divisor is zero."""
    return dividend / divisor if divisor else dividend * math.copysign(math.inf, divisor)


_TIME_ARITHMETIC: Mapping[tuple[type, str, type], Callable[[Any, Any], Val]] = {
    (AbsTime, "+", RelTime): lambda time, span: AbsTime(time.seconds + int(span.seconds), time.offset),
    (RelTime, "+", AbsTime): lambda span, time: AbsTime(time.seconds + int(span.seconds), time.offset),
    (AbsTime, "-", RelTime): lambda time, span: AbsTime(time.seconds - int(span.seconds), time.offset),
    (AbsTime, "-", AbsTime): lambda left, right: RelTime(left.seconds - right.seconds),
    (RelTime, "+", RelTime): lambda left, right: RelTime(left.seconds + right.seconds),
    (RelTime, "-", RelTime): lambda left, right: RelTime(left.seconds - right.seconds),
    (RelTime, "*", int): lambda span, factor: RelTime(span.seconds * factor),
    (RelTime, "*", float): lambda span, factor: RelTime(span.seconds * factor),
    (int, "*", RelTime): lambda factor, span: RelTime(span.seconds * factor),
    (float, "*", RelTime): lambda factor, span: RelTime(span.seconds * factor),
    (RelTime, "/", int): lambda span, divisor: RelTime(span.seconds / divisor),
    (RelTime, "/", float): lambda span, divisor: RelTime(span.seconds / divisor),
}


def _arithmetic(
    symbol: str, on_integers: Callable[[int, int], int], on_reals: Callable[[float, float], float] | None
) -> Binary:
    def apply(left: Val, right: Val) -> Val:
        try:
            if isinstance(left, int) and isinstance(right, int):
                return wrap(on_integers(left, right))
            if on_reals and isinstance(left, (int, float)) and isinstance(right, (int, float)):
                real = on_reals(float(left), float(right))
                return ERROR if real == math.inf else real  # HTCondor lets -infinity and NaN through.
            on_times = _TIME_ARITHMETIC.get((type(left), symbol, type(right)))
            return on_times(left, right) if on_times else mismatch(left, right)
        except (ZeroDivisionError, OverflowError):
            return ERROR

    return apply


def _bitwise(on_integers: Callable[[int, int], int]) -> Binary:
    def apply(left: Val, right: Val) -> Val:
        if type(left) is int and type(right) is int:
            return wrap(on_integers(left, right))
        return mismatch(left, right)

    return apply


def _shift_right(integer: int, count: int) -> int:
    """HTCondor takes a count modulo 64, except when it shifts the sign of a negative number in."""
    return integer >> (count % 64 if integer >= 0 else max(0, min(count, 64)))


def _negate(value: Val) -> Val:
    if type(value) is int:
        return wrap(-value)
    if isinstance(value, float):
        return -value
    return RelTime(-value.seconds) if isinstance(value, RelTime) else mismatch(value, value)


def _affirm(value: Val) -> Val:
    return value if type(value) in (int, float, RelTime) else mismatch(value, value)


def _complement(value: Val) -> Val:
    return ~value if type(value) is int else mismatch(value, value)


def _not(value: Val) -> Val:
    holds = truth(value)
    return not holds if isinstance(holds, bool) else holds


COMPARISONS: Mapping[str, Binary] = {
    "<": _comparison(operator.lt),
    "<=": _comparison(operator.le),
    "==": _comparison(operator.eq),
    "!=": _comparison(operator.ne),
    ">=": _comparison(operator.ge),
    ">": _comparison(operator.gt),
    "is": _identical,
    "isnt": _not_identical,
}
BINARY: Mapping[str, Binary] = {
    **COMPARISONS,
    "+": _arithmetic("+", operator.add, operator.add),
    "-": _arithmetic("-", operator.sub, operator.sub),
    "*": _arithmetic("*", operator.mul, operator.mul),
    "/": _arithmetic("/", _divide_integers, _divide_reals),
    "%": _arithmetic("%", _remainder, None),
    "&": _bitwise(operator.and_),
    "|": _bitwise(operator.or_),
    "^": _bitwise(operator.xor),
    "<<": _bitwise(lambda integer, count: integer << count % 64),
    ">>": _bitwise(_shift_right),
    ">>>": _bitwise(lambda integer, count: integer % (1 << 64) >> count % 64),
}
UNARY: Mapping[str, Callable[[Val], Val]] = {"-": _negate, "+": _affirm, "~": _complement, "!": _not}
