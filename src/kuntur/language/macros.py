"""A table of macros, and the expansion of text against it.

A macro keeps its text as written and is expanded when it is used, so the last definition counts. Only a
macro's references to itself are filled in at once, which is what makes `x = $(x) more` append.
"""

import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from kuntur.errors import Location
from kuntur.language.functions import find_function
from kuntur.language.host import Host
from kuntur.language.mistakes import BadValue, excerpt
from kuntur.language.templates import NESTING_MAX, Call, Part, Reference, Template, parse_template

VALUE_LENGTH_MAX = 1 << 20
EXPANSION_STEPS_MAX = 100_000

_SELF_REFERENCE = re.compile(r"(?<!\$)\$(F[a-z]*)?\(([\w./]++)(?=[:)])(?::((?:[^()]++|\([^()]*+\))*+))?\)")


class Macro(NamedTuple):
    name: str
    text: str
    where: Location


class Macros:
    """Names are case-blind: a *key* is a name in lower case. `builtins` yield to any definition.

    `used` collects the keys that were looked up, and `recent` those defined since a caller cleared it.
    """

    def __init__(self, host: Host, builtins: Callable[[str], str | None]) -> None:
        self.host = host
        self.defined: dict[str, Macro] = {}
        self.used: set[str] = set()
        self.recent: set[str] = set()
        self._builtins = builtins
        self._families: dict[str, list[str]] = {}

    def define(self, name: str, text: str, where: Location) -> None:
        key = name.lower()
        if "$" in text:
            text = self._fill_in_self(key, text)
        check_length(len(text))
        if key not in self.defined:
            for prefix, keys in self._families.items():
                if key.startswith(prefix):
                    keys.append(key)
        self.recent.add(key)
        # A name keeps the spelling that it first had.
        self.defined[key] = Macro(self.defined[key].name if key in self.defined else name, text, where)

    def raw(self, key: str) -> str | None:
        if (macro := self.defined.get(key)) is None:
            return self._builtins(key)
        self.used.add(key)
        return macro.text

    def starting_with(self, prefix: str) -> list[str]:
        """The keys of a family such as `request_`, without a search of the table at every `queue`."""
        if prefix not in self._families:
            self._families[prefix] = [key for key in self.defined if key.startswith(prefix)]
        return self._families[prefix]

    def expand(self, text: str) -> str:
        return Expansion(self).text(parse_template(text)) if "$" in text else text

    def _fill_in_self(self, key: str, text: str) -> str:
        length = len(text)

        def replace(match: re.Match[str]) -> str:
            nonlocal length
            function, name, default = match.groups("")
            if name.lower() != key:
                inner = _SELF_REFERENCE.sub(replace, default)
                return f"${function}({name}:{inner})" if default else match[0]
            macro = self.defined.get(key)
            earlier = self.expand(match[0]) if function else macro.text if macro else self._builtins(key)
            length += len(earlier or "")
            check_length(length)
            return earlier or default

        return _SELF_REFERENCE.sub(replace, text)


class Variables:
    """What an expansion knows beyond the table. The macros in `names` override those of the table."""

    names: Collection[str] = ()

    def __init__(self, host: Host) -> None:
        self._host = host

    def raw(self, key: str) -> str:
        raise KeyError(key)

    def pick(self, count: int) -> int:
        import random

        return random.randrange(count)

    def directory(self) -> str:
        return self._host.cwd


class Expansion:
    """The expansion of one value, within the limits on depth, work and size."""

    def __init__(self, macros: Macros, variables: Variables | None = None) -> None:
        self._macros = macros
        self._variables = variables or Variables(macros.host)
        self._open: list[str] = []
        self._steps = 0

    def text(self, template: Template) -> str:
        if len(template) == 1:
            return self._compute(template[0])
        pieces, length = [], 0
        for part in template:
            pieces.append(self._compute(part))
            length += len(pieces[-1])
            check_length(length)
        return "".join(pieces)

    def inline(self, template: Template) -> Iterator[Part]:
        """Replaces plain references to the table by their text, and leaves variables and functions."""
        for part in template:
            match part:
                case Reference((str(name),), default, False) if name.lower() not in self._variables.names:
                    key = name.lower()
                    self._enter(key)
                    raw = self._raw(key)
                    yield from self.inline(parse_template(raw) if raw else default or ())
                    self._open.pop()
                case _:
                    yield part

    def value(self, name: str) -> str | None:
        key = name.lower()
        raw = self._raw(key)
        return raw if raw is None or "$" not in raw else self._within(key, parse_template(raw))

    def pick(self, count: int) -> int:
        return self._variables.pick(count)

    def directory(self) -> str:
        return self._variables.directory()

    def _raw(self, key: str) -> str | None:
        if key in self._variables.names:
            return self._variables.raw(key)
        return "$" if key == "dollar" else self._macros.raw(key)

    def _compute(self, part: Part) -> str:
        if isinstance(part, str):
            return part
        if isinstance(part, Call):
            return self._call(part)
        name = self._within("", part.name)
        if part.in_environment:
            found = self._macros.host.environ.get(name, "UNDEFINED" if part.default is None else "")
            return found or self._within("", part.default or ())
        raw = self._raw(name.lower())
        return (
            self._within(name.lower(), parse_template(raw)) if raw else self._within("", part.default or ())
        )

    def _call(self, call: Call) -> str:
        function = find_function(call.function)
        assert function is not None
        arguments = self._within("", call.arguments)
        try:
            return function(self, arguments)
        except BadValue as mistake:
            raise BadValue(
                f"in ${call.function}({excerpt(arguments)}), {mistake.cause}", mistake.remedy
            ) from None

    def _within(self, key: str, template: Template) -> str:
        """Expands one level down: the text of the macro `key`, or with no key a part of a reference."""
        if len(template) == 1 and isinstance(template[0], str):
            return template[0]
        self._enter(key)
        try:
            return self.text(template)
        finally:
            self._open.pop()

    def _enter(self, key: str) -> None:
        self._steps += 1
        if key and key in self._open:
            cycle = " -> ".join(filter(None, [*self._open[self._open.index(key) :], key]))
            raise BadValue(
                f"macros refer to each other in a circle ({cycle})", "Give one of them a plain value"
            )
        if len(self._open) >= NESTING_MAX:
            raise BadValue(f"macros are nested more than {NESTING_MAX} deep", "Use fewer levels")
        if self._steps > EXPANSION_STEPS_MAX:
            raise BadValue(
                f"expanding this value takes more than {EXPANSION_STEPS_MAX:,} steps",
                "Look for macros that each repeat the next",
            )
        self._open.append(key)


def check_length(length: int) -> None:
    if length > VALUE_LENGTH_MAX:
        raise BadValue(
            f"this value is over the limit of {VALUE_LENGTH_MAX:,} characters",
            "Put the data in a file and give its name",
        )
