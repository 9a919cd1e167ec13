"""The macro functions: `$INT()`, `$CHOICE()`, `$Fn()` and the rest."""

import os
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Protocol

from kuntur.classad import engine
from kuntur.language import values
from kuntur.language.mistakes import BadValue, excerpt

_PATH_FUNCTION = re.compile(r"F([fpduwnxbqa]*)", re.IGNORECASE)
_FORMAT = re.compile(
    r"((?:[^%]|%%)*+%[-+ #0]*[0-9]{0,4}(?:\.[0-9]{0,4})?)[hlLqjz]{0,2}([a-zA-Z])((?:[^%]|%%)*+)"
)


class Scope(Protocol):
    """What a function may ask of the expansion that called it."""

    def value(self, name: str) -> str | None:
        """The expanded value of a macro, if there is one of that name."""

    def pick(self, count: int) -> int:
        """A random number below `count`."""

    def directory(self) -> str:
        """Where relative paths start."""


Function = Callable[[Scope, str], str]


@lru_cache(maxsize=256)
def find_function(name: str) -> Function | None:
    if name.startswith("F") and (letters := _PATH_FUNCTION.fullmatch(name)):
        return partial(_path_parts, letters[1].lower())
    return _FUNCTIONS.get(name)


def _operand(scope: Scope, text: str) -> str:
    """An argument is a macro's name if there is such a macro, and otherwise stands for itself."""
    text = text.strip()
    value = scope.value(text)
    return text if value is None else value.strip()


@lru_cache(maxsize=64)
def _format(pattern: str, conversions: str) -> str:
    """A format of C's printf as one for Python's % operator."""
    match = _FORMAT.fullmatch(pattern)
    if match is None or match[2] not in conversions:
        raise BadValue(
            f"{excerpt(pattern)!r} is not a format for this value",
            f"Give one conversion as for printf, such as %{conversions[0]}",
        )
    return "".join(match.groups())


def _integer(scope: Scope, arguments: str) -> str:
    operand, comma, pattern = arguments.partition(",")
    number = values.integer(_operand(scope, operand))
    return _format(pattern, "diuoxX") % number if comma else str(number)


def _real(scope: Scope, arguments: str) -> str:
    operand, comma, pattern = arguments.partition(",")
    text = _format(pattern if comma else "%.16G", "feEgG") % values.real(_operand(scope, operand))
    return f"{text}.0" if comma and "." not in text else text


def _string(scope: Scope, arguments: str) -> str:
    operand, comma, pattern = arguments.partition(",")
    text = _operand(scope, operand)
    value = values.evaluated(text)
    return _format(pattern if comma else "%s", "s") % (value if isinstance(value, str) else text)


def _eval(scope: Scope, arguments: str) -> str:
    text = _operand(scope, arguments)
    try:
        value = engine.evaluate(engine.parse_old(text))
    except engine.ExpressionError:
        return text
    return value if isinstance(value, str) else engine.value_text(value)


def _substring(scope: Scope, arguments: str) -> str:
    name, *bounds = arguments.split(",")
    if len(bounds) not in (1, 2):
        raise BadValue("it takes a name, a start and perhaps a length", "Write, say, $SUBSTR(name, 0, 3)")
    start, *length = (values.integer(_operand(scope, bound)) for bound in bounds)
    rest = (scope.value(name.strip()) or "")[start:]
    return rest[: length[0]] if length else rest


def _choices(scope: Scope, listed: str) -> list[str]:
    """A list of one word is the name of a list."""
    if not listed.strip():
        raise BadValue("there is nothing to choose from", "List the choices, with commas between them")
    return [item.strip() for item in (listed if "," in listed else _operand(scope, listed)).split(",")]


def _choice(scope: Scope, arguments: str) -> str:
    operand, _, listed = arguments.partition(",")
    index, choices = values.integer(_operand(scope, operand)), _choices(scope, listed)
    if not 0 <= index < len(choices):
        raise BadValue(
            f"there is no choice number {index}",
            f"Keep the index between 0 and {len(choices) - 1}, or list more",
        )
    return choices[index]


def _random_choice(scope: Scope, arguments: str) -> str:
    choices = _choices(scope, arguments)
    return choices[scope.pick(len(choices))]


def _random_integer(scope: Scope, arguments: str) -> str:
    match [values.integer(_operand(scope, text)) for text in arguments.split(",")]:
        case [least, most] if least <= most:
            step = 1
        case [least, most, step] if least <= most and step > 0:
            pass
        case _:
            raise BadValue("the range is not valid", "Give the least, the most and perhaps a step above zero")
    return str(least + step * scope.pick((most - least) // step + 1))


def _path_parts(letters: str, scope: Scope, argument: str) -> str:
    path = _operand(scope, argument)
    if len(path) > 1 and path[0] == path[-1] and path[0] in "\"'":
        path = path[1:-1]
    if "f" in letters:
        path = os.path.join(scope.directory(), path.removeprefix("./"))
    part = _select(letters, path.replace("\\", "/") if "u" in letters else path)
    if "w" in letters:
        part = part.replace("/", "\\")
    quote = "" if "q" not in letters else "'" if "a" in letters else '"'
    return f"{quote}{part}{quote}"


def _select(letters: str, path: str) -> str:
    """p is the directory, each d one more of its last levels, n the name, x the extension; b makes bare."""
    cut = path.rfind("/") + 1
    directory, file = path[:cut], path[cut:]
    dot = file.rfind(".")
    stem, extension = (file[:dot], file[dot:]) if dot > 0 else (file, "")
    if "d" in letters:
        directory = "/".join(directory.split("/")[-letters.count("d") - 1 :])
    elif "p" not in letters:
        directory = ""
    if "n" in letters:
        return directory + (file if "x" in letters else stem)
    if "x" in letters:
        return directory + file if directory else extension[1:] if "b" in letters else extension
    if "d" in letters or "p" in letters:
        return directory.removesuffix("/") if "b" in letters else directory
    return path


def _basename(scope: Scope, arguments: str) -> str:
    name, _, suffix = arguments.partition(",")
    file, suffix = _path_parts("nx", scope, name), suffix.strip()
    return file.removesuffix(suffix)


_FUNCTIONS: dict[str, Function] = {
    "BASENAME": _basename,
    "CHOICE": _choice,
    "DIRNAME": partial(_path_parts, "p"),
    "EVAL": _eval,
    "INT": _integer,
    "RANDOM_CHOICE": _random_choice,
    "RANDOM_INTEGER": _random_integer,
    "REAL": _real,
    "STRING": _string,
    "SUBSTR": _substring,
}
