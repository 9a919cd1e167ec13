"""What expressions evaluate to: Python's own scalars where they fit, and a class where none does."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, Final, TypeAlias

from kuntur.classad.times import AbsTime, RelTime

if TYPE_CHECKING:
    from kuntur.classad.frames import Frame
    from kuntur.classad.syntax import ListExpr

INTEGER_MIN = -(1 << 63)
INTEGER_MAX = (1 << 63) - 1


class Special(Enum):
    UNDEFINED = "undefined"
    ERROR = "error"

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.value


UNDEFINED: Final = Special.UNDEFINED
ERROR: Final = Special.ERROR


class ListValue:
    """A list. Its members stay expressions until something reads them, in the frame of the list."""

    __slots__ = ("expr", "frame")

    def __init__(self, expr: ListExpr, frame: Frame) -> None:
        self.expr = expr
        self.frame = frame

    def members(self) -> list[Val]:
        """Draws on the budgets of the evaluation that made the list, so call it only within that."""
        return [self.frame.evaluate(member) for member in self.expr.children]


class AdValue:
    """A nested ad, or one side of a match."""

    __slots__ = ("frame",)

    def __init__(self, frame: Frame) -> None:
        self.frame = frame


Scalar: TypeAlias = bool | int | float | str | Special | AbsTime | RelTime
Val: TypeAlias = Scalar | ListValue | AdValue


def is_true(value: Val) -> bool:
    """Whether a constraint or Requirements holds: true, or a number other than zero."""
    return value is True or (isinstance(value, (int, float)) and value != 0)


def truth(value: Val) -> bool | Special:
    """A value as the logical operators see it."""
    if isinstance(value, (int, float)):
        return value != 0
    return UNDEFINED if value is UNDEFINED else ERROR


def wrap(integer: int) -> int:
    """Reduce to 64 bits, two's complement."""
    if INTEGER_MIN <= integer <= INTEGER_MAX:
        return integer
    return (integer - INTEGER_MIN) % (1 << 64) + INTEGER_MIN


def to_bytes(string: str) -> bytes:
    """ClassAd strings are bytes. Python holds those that are not UTF-8 as surrogates."""
    try:
        return string.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:  # A surrogate that stands for no byte, as JSON and Windows allow.
        return string.encode("utf-8", "surrogatepass")


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def lower(string: str) -> str:
    """Lower the case of ASCII letters alone, as every ClassAd comparison does."""
    return string.lower() if string.isascii() else from_bytes(to_bytes(string).lower())
