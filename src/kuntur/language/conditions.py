"""`if`, `elif`, `else` and `endif`."""

import operator
import re
from collections.abc import Callable
from enum import Enum, auto

from kuntur.errors import InputError, Location
from kuntur.language import values
from kuntur.language.macros import Macros
from kuntur.language.mistakes import BadValue, excerpt
from kuntur.protocol.version import CONDOR_VERSION

CONDITIONS_NESTED_MAX = 64

_OWN_VERSION = tuple(map(int, CONDOR_VERSION.split()[1].split(".")))
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_DEFINED = re.compile(r"defined(?:\s+(.*))?", re.IGNORECASE | re.DOTALL)
_VERSION = re.compile(r"version\s*([<>]=?|[=!]?=)\s*v?([0-9]{1,9}(?:\.[0-9]{1,9}){1,2})", re.IGNORECASE)
_COMPARISONS: dict[str, Callable[[tuple[int, ...], tuple[int, ...]], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}


class _Branch(Enum):
    TAKING = auto()
    SEEKING = auto()
    DONE = auto()


class _Block:
    def __init__(self, where: Location, branch: _Branch) -> None:
        self.where = where
        self.branch = branch
        self.has_else = False


class Conditions:
    """The `if` blocks of one file that are open."""

    def __init__(self, macros: Macros) -> None:
        self._macros = macros
        self._blocks: list[_Block] = []

    @property
    def is_active(self) -> bool:
        return not self._blocks or self._blocks[-1].branch is _Branch.TAKING

    def follow(self, keyword: str, condition: str, where: Location) -> None:
        if keyword == "if":
            if len(self._blocks) >= CONDITIONS_NESTED_MAX:
                raise BadValue(f"ifs are nested more than {CONDITIONS_NESTED_MAX} deep", "Use fewer levels")
            self._blocks.append(_Block(where, _Branch.SEEKING if self.is_active else _Branch.DONE))
        elif not self._blocks:
            raise BadValue(f"this {keyword} has no if", "Remove it, or add the if")
        block = self._blocks[-1]
        if keyword == "endif":
            self._blocks.pop()
            return
        if block.has_else:
            raise BadValue(f"this {keyword} comes after an else", "Make the else the last branch")
        block.has_else = keyword == "else"
        if block.branch is not _Branch.SEEKING:
            block.branch = _Branch.DONE
        elif block.has_else or self._holds(condition):
            block.branch = _Branch.TAKING

    def finish(self) -> None:
        if self._blocks:
            raise InputError(self._blocks[-1].where, cause="this if has no endif", remedy="Add one")

    def _holds(self, condition: str) -> bool:
        if not condition:
            raise BadValue("the condition is missing", "Put one after the if")
        text = self._macros.expand(condition).strip()
        return self._is_true(text.removeprefix("!").lstrip()) != text.startswith("!")

    def _is_true(self, text: str) -> bool:
        if (constant := _constant(text)) is not None:
            return constant
        if defined := _DEFINED.fullmatch(text):
            name = defined[1] or ""
            raw = self._macros.raw(name.lower())
            # `if defined $(x)` asks whether x has a value, which may be a number or a truth.
            return bool(raw) if raw is not None else bool(name) and _constant(name) is not None
        if version := _VERSION.fullmatch(text):
            wanted = tuple(map(int, version[2].split(".")))
            return _COMPARISONS[version[1]](_OWN_VERSION[: len(wanted)], wanted)
        raise BadValue(
            f"{excerpt(text)!r} is not a condition that an if can test",
            "Use true, false, a number, `defined NAME` or `version >= X.Y`. "
            'To compare, set same = "$(a)" == "b" and write `if $INT(same)`',
        )


def _constant(text: str) -> bool | None:
    if not text:
        return False
    return float(text) != 0 if _NUMBER.fullmatch(text) else values.truth_word(text)
