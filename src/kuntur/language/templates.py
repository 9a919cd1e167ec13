"""Finds the macros in a text: `$(name)`, `$(name:default)` and `$FUNCTION(arguments)`.

Whatever does not have one of those forms is plain text, as a shell's `$(date +%s)` is. So is `$$(name)`,
which the matched machine fills in.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from kuntur.language.functions import find_function
from kuntur.language.mistakes import BadValue

NESTING_MAX = 64

_OPENING = re.compile(r"\$(\$?\w*+)\(", re.ASCII)
_PARENTHESIS = re.compile(r"[()]")
_NAME = re.compile(r"[\w./]*", re.ASCII)
# HTCondor takes few characters in a default, which leaves a shell's $(x:-y) alone.
_DEFAULT = re.compile(r"(?:[\w./$ ,\\:]++|\([^)]*+\))*+", re.ASCII)


class Reference(NamedTuple):
    """`$(name:default)`, or with `in_environment` `$ENV(name:default)`."""

    name: "Template"
    default: "Template | None"
    in_environment: bool


class Call(NamedTuple):
    function: str
    arguments: "Template"


Part = str | Reference | Call
Template = tuple[Part, ...]


@lru_cache(maxsize=4096)
def parse_template(text: str) -> Template:
    if "$" not in text:
        return (text,)
    return _Parser(text).parse(0, len(text), depth=0)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._closing: dict[int, int] = {}
        opened = []
        for parenthesis in _PARENTHESIS.finditer(text):
            if parenthesis[0] == "(":
                opened.append(parenthesis.end())
            elif opened:
                self._closing[opened.pop()] = parenthesis.start()

    def parse(self, start: int, stop: int, depth: int) -> Template:
        if depth > NESTING_MAX:
            raise BadValue(f"macros are nested more than {NESTING_MAX} deep", "Use fewer levels")
        parts: list[Part] = []
        while opening := _OPENING.search(self._text, start, stop):
            prefix, body = opening[1], opening.end()
            closing = self._closing.get(body)
            if closing is None or not (prefix in ("", "ENV") or find_function(prefix)):
                parts.append(self._text[start:body])
                start = body
                continue
            parts.append(self._text[start : opening.start()])
            parts += _macro(prefix, self.parse(body, closing, depth + 1))
            start = closing + 1
        parts.append(self._text[start:stop])
        return _tidy(parts)


def _macro(prefix: str, body: Template) -> Template:
    if prefix not in ("", "ENV"):
        return (Call(prefix, body),)
    name, default = _split_at_colon(body)
    if _NAME.fullmatch(_plain_text(name)) and _DEFAULT.fullmatch(_plain_text(default or ())):
        return (Reference(name, default, in_environment=bool(prefix)),)
    return (f"${prefix}(", *body, ")")


def _split_at_colon(body: Template) -> tuple[Template, Template | None]:
    for index, part in enumerate(body):
        if isinstance(part, str) and ":" in part:
            before, _, after = part.partition(":")
            return _tidy([*body[:index], before]), _tidy([after, *body[index + 1 :]])
    return body, None


def _plain_text(template: Template) -> str:
    return "".join(part for part in template if isinstance(part, str))


def _tidy(parts: list[Part]) -> Template:
    return tuple(part for part in parts if part != "")
