"""How a function's arguments are evaluated, screened and converted, so that the function need not."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from kuntur.classad.compiler import Code, compile_expr
from kuntur.classad.errors import BadArgument, LimitExceeded
from kuntur.classad.frames import Frame
from kuntur.classad.functions.conversions import as_real, as_text
from kuntur.classad.limits import CHARACTERS_PER_STEP, STRING_LENGTH_MAX
from kuntur.classad.syntax import Expr
from kuntur.classad.values import ERROR, UNDEFINED, ListValue, Val

# Whether these arguments make the call undefined, whatever their types.
Screen: TypeAlias = Callable[[Sequence[object]], bool]


def any_undefined(arguments: Sequence[object]) -> bool:
    return UNDEFINED in arguments


def undefined_after_first(arguments: Sequence[object]) -> bool:
    return UNDEFINED in arguments[1:]


def undefined_and_no_error(arguments: Sequence[object]) -> bool:
    return UNDEFINED in arguments and ERROR not in arguments


def _string(frame: Frame, value: Val) -> str:
    if not isinstance(value, str):
        raise BadArgument
    return value


def _scanned(frame: Frame, value: Val) -> str:
    string = _string(frame, value)
    frame.evaluation.spend(len(string))
    return string


def _scanned_or_none(frame: Frame, value: Val) -> str | None:
    return None if value is UNDEFINED else _scanned(frame, value)


def _integer(frame: Frame, value: Val) -> int:
    if type(value) is not int:
        raise BadArgument
    return value


def _members(frame: Frame, value: Val) -> list[Val]:
    if not isinstance(value, ListValue):
        raise BadArgument
    return value.members()


# The kinds of parameter. An "any" takes every value, and an "expression" is not evaluated at all.
_AS_IS = ("any", "expression")
_KINDS: Mapping[str, Callable[[Frame, Any], object]] = {
    "string": _string,
    "scanned": _scanned,  # A string that the function takes apart piece by piece, at a step a character.
    "maybe": _scanned_or_none,
    "integer": _integer,
    "list": _members,
    "text": as_text,  # Converted as by string().
    "real": lambda frame, value: as_real(value),  # Converted as by real().
}


class Builtin:
    """A function of the language.

    `signature` gives the kind of each parameter, with `?` after an optional one and `*` after one that
    repeats. If it begins with `frame`, the function is handed the caller's frame first. An argument that
    passes `screen` but is not of its kind makes the call an error, as does raising BadArgument.
    A function may return a Python list of values for a list.
    """

    __slots__ = ("_function", "_kinds", "_repeats", "_required", "_screen", "_wants_frame", "name")

    def __init__(
        self,
        name: str,
        function: Callable[..., Val | list[Any]],
        signature: str,
        screen: Screen | None = None,
    ) -> None:
        parameters = signature.removeprefix("frame").split()
        self.name = name
        self._function = function
        self._screen = screen
        self._wants_frame = signature.startswith("frame")
        self._kinds = [parameter.rstrip("?*") for parameter in parameters]
        self._required = sum(parameter.isalpha() for parameter in parameters)
        self._repeats = signature.endswith("*")

    def compile(self, arguments: Sequence[Expr]) -> Code:
        surplus = len(arguments) - len(self._kinds)
        if len(arguments) < self._required or (surplus > 0 and not self._repeats):
            return lambda frame: ERROR
        kinds = self._kinds[: len(arguments)] + self._kinds[-1:] * surplus
        sources = [
            _unevaluated(argument) if kind == "expression" else compile_expr(argument)
            for kind, argument in zip(kinds, arguments, strict=True)
        ]
        conversions = [(position, _KINDS[kind]) for position, kind in enumerate(kinds) if kind not in _AS_IS]
        function, screen, wants_frame = self._function, self._screen, self._wants_frame

        def call(frame: Frame) -> Val:
            values: list[object] = [source(frame) for source in sources]
            if screen is not None and screen(values):
                return UNDEFINED
            try:
                for position, convert in conversions:
                    values[position] = convert(frame, values[position])
                result = function(frame, *values) if wants_frame else function(*values)
            except (BadArgument, OverflowError):
                return ERROR
            if isinstance(result, str):
                check_length(len(result))
                frame.evaluation.spend(len(result) // CHARACTERS_PER_STEP)
                return result
            return frame.list_of(result) if isinstance(result, list) else result

        return call


def _unevaluated(expr: Expr) -> Callable[[Frame], Expr]:
    return lambda frame: expr


def check_length(length: int) -> None:
    """Call before building a string that may be much longer than the arguments it is made from."""
    if length > STRING_LENGTH_MAX:
        raise LimitExceeded
