"""Cuts text into tokens. The old and the new syntax differ only in how a quoted string is read."""

import re
from collections.abc import Iterator
from functools import cache
from typing import TypeAlias

from kuntur.classad.errors import ExpressionError
from kuntur.classad.spelling import KEYWORDS, unescape
from kuntur.classad.values import from_bytes, to_bytes

# Kind, value, start and end. The kind of an operator or a keyword is its own canonical spelling.
Token: TypeAlias = tuple[str, str, int, int]

NAME = "a name"
NUMBER = "a number"
STRING = "a string"
END = "the end"

_NEW_QUOTED = r"Q[^Q\\]*(?:\\.[^Q\\]*)*Q"
# A backslash escapes only a quote, and not one that ends the line: "C:\dir\" is a whole string.
_OLD_QUOTED = r"Q[^Q\\]*(?:\\(?:Q(?=[^\n])|(?!Q[^\n]))[^Q\\]*)*Q"
_TOKEN = r"""\s*+(?:
    (?P<word>     [A-Za-z_]\w* )
  | (?P<number>   (?:\d+(?:\.\d+)?|\.\d+) (?:[eE][-+]?\d+)? (?P<suffix>(?![iI][sS])\w+|(?<=\d)\.\d*)? )
  | (?P<comment>  //[^\n]* | /\*.*?\*/ )
  | (?P<operator> &&|\|\||=[?!]=|[=!<>]=|<<|>>>?|/(?!\*)|[-+*%~^!&|<>=:;,.()\[\]{}] )
  | (?P<question> \?(?:\s*:)? )
  | (?P<quoted>   QUOTED )
  | (?P<other>    .|\Z )
)"""
_SYNONYMS = {"=?=": "is", "=!=": "isnt"}
_UNCLOSED = {'"': "unclosed string", "'": "unclosed quoted name", "/": "unclosed comment"}


@cache
def _pattern(quoted: str) -> re.Pattern[str]:
    either_quote = "|".join(quoted.replace("Q", mark) for mark in "\"'")
    return re.compile(_TOKEN.replace("QUOTED", either_quote), re.ASCII | re.DOTALL | re.VERBOSE)


def tokens(text: str, *, old: bool) -> Iterator[Token]:
    """The tokens of `text`, closed by END."""
    for match in _pattern(_OLD_QUOTED if old else _NEW_QUOTED).finditer(text):
        group = match.lastgroup or ""
        begin, end = match.span(group)
        kind = value = match[group]
        if group == "operator":
            kind = _SYNONYMS.get(value, value)
        elif group == "word":
            kind = value.lower() if value.lower() in KEYWORDS else NAME
        elif group == "number":
            kind = NUMBER
            suffix = match["suffix"]
            # A dot may follow a real, where it selects an attribute.
            if suffix == "." and not value[:-1].isdigit():
                yield NUMBER, value[:-1], begin, end - 1
                kind, value, begin = ".", ".", end - 1
            elif suffix:
                raise ExpressionError(f"malformed number {value[:20]!r}", begin, text)
        elif group == "quoted":
            kind = STRING if value[0] == '"' else NAME
            value = _unquote_old(value) if old else unescape(value[1:-1])
            if "\0" in value:
                raise ExpressionError("a string cannot hold a NUL character", begin, text)
        elif group == "question":
            kind = "?" if value == "?" else "?:"
        elif group == "comment":
            continue
        elif value:
            raise ExpressionError(_UNCLOSED.get(value, f"unexpected character {value!r}"), begin, text)
        else:
            kind = END
        yield kind, value, begin, end


def _unquote_old(literal: str) -> str:
    mark = literal[0]
    return from_bytes(to_bytes(literal[1:-1].replace("\\" + mark, mark)))
