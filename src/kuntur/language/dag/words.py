"""The words of one line of a DAG file."""

import re
from collections.abc import Iterator

from kuntur.language.mistakes import BadValue, excerpt

_QUOTED = r""""(?P<double>(?:[^"\\]++|\\.)*+)"|'(?P<single>[^']*+)'"""
_WORD = re.compile(rf"\s*+(?:(?:{_QUOTED})(?!\S)|(?P<bare>\S++))")
_PAIR = re.compile(rf"""\s*+(?P<name>[^\s="']++)\s*+=\s*+(?:{_QUOTED}|(?P<bare>[^\s"'“”‘’]++)(?!\S))""")
_ESCAPE = re.compile(r'\\(["\\])')
_INTEGER = re.compile(r"[-+]?[0-9]{1,10}")
INTEGER_MAX = (1 << 31) - 1


def keyword(word: str) -> str:
    """Keywords are case-blind, and `-` and `_` are the same in them."""
    return word.upper().replace("_", "-")


def _value(match: re.Match[str]) -> str:
    if (double := match["double"]) is not None:
        return _ESCAPE.sub(r"\1", double)
    return match["single"] if match["single"] is not None else match["bare"]


class Words:
    """Each method takes words off the front. A mistake is a BadValue whose remedy shows the `usage`."""

    __slots__ = ("_position", "_text", "usage")

    def __init__(self, text: str, usage: str = "") -> None:
        self.usage = usage
        self._text = text
        self._position = 0

    def take(self) -> str:
        """Empty if there is no word left."""
        if match := _WORD.match(self._text, self._position):
            self._position = match.end()
            return match["bare"] or _value(match)
        return ""

    def take_all(self) -> list[str]:
        rest = self.rest()
        return list(map(_value, _WORD.finditer(rest))) if '"' in rest or "'" in rest else rest.split()

    def peek(self) -> str:
        match = _WORD.match(self._text, self._position)
        return _value(match) if match else ""

    def word(self, what: str) -> str:
        if not (word := self.take()):
            raise self.mistake(f"{what} is missing")
        return word

    def option(self, *keywords: str) -> str:
        """Takes the next word if it is one of these."""
        if (found := keyword(self.peek())) not in keywords:
            return ""
        self.take()
        return found

    def choice(self, what: str, *keywords: str) -> str:
        if not (found := self.option(*keywords)):
            raise self.mistake(f"{what} cannot be {excerpt(self.word(what))!r}")
        return found

    def integer(self, what: str, least: int = -INTEGER_MAX, most: int = INTEGER_MAX) -> int:
        return self.number(self.word(what), what, least, most)

    def number(self, word: str, what: str, least: int = -INTEGER_MAX, most: int = INTEGER_MAX) -> int:
        if not _INTEGER.fullmatch(word):
            raise self.mistake(f"{what} must be a whole number, not {excerpt(word)!r}")
        if not least <= int(word) <= most:
            bound = f"at least {least}" if int(word) < least else f"at most {most}"
            raise self.mistake(f"{what} must be {bound}, not {word}")
        return int(word)

    def rest(self) -> str:
        rest, self._position = self._text[self._position :].strip(), len(self._text)
        return rest

    def pairs(self) -> Iterator[tuple[str, str]]:
        """The rest, which must be one or more of name="value"."""
        start = self._position
        while match := _PAIR.match(self._text, self._position):
            self._position = match.end()
            yield match["name"], _value(match)
        if rest := self.rest():
            remedy = 'Write name="value" with straight quotes, and \\" for a quote inside the value'
            remedy = "Put a comment on a line of its own" if rest.startswith("#") else remedy
            raise BadValue(f'{excerpt(rest)!r} is not name="value"', remedy)
        if self._position == start:
            raise self.mistake("there is no variable")

    def end(self) -> None:
        """A comment may follow, as HTCondor allows after several commands."""
        if (rest := self.rest()) and not rest.startswith("#"):
            raise self.mistake(f"{excerpt(rest)!r} does not belong here")

    def mistake(self, cause: str) -> BadValue:
        return BadValue(cause, f"Write {self.usage}")
