"""Compiles a pattern in PCRE's dialect with the `regex` package, which can stop a search that runs away."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from kuntur.classad.errors import LimitExceeded
from kuntur.classad.limits import PATTERN_SIZE_MAX
from kuntur.classad.values import to_bytes

if TYPE_CHECKING:
    from regex import Pattern

FLAGS = frozenset("imsx")

_ESCAPE = rb"(?s)\\(?:Q(.*?)(?:\\E|\Z)|x\{([0-9a-fA-F]{1,2})\}|k[<{'](\w+)[>}']|.)"
_RESPELT = {rb"\Z": rb"(?=\n?\Z)", rb"\e": rb"\x1b", rb"\E": b"", rb"\N": rb"[^\n]", rb"\H": rb"[^\t ]"}
_ESCAPE_OR_SET = rb"\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*+\]?"
_COMMENT = rb"(?s)(%s)|\(\?#[^)]*\)|#[^\n]*" % _ESCAPE_OR_SET
_PIECE = rb"(?s)%s|\{([\d\s]++)[\d\s,]*+\}|\S" % _ESCAPE_OR_SET


@lru_cache(maxsize=128)
def compile_pattern(pattern: str, flags: frozenset[str]) -> Pattern[bytes] | None:
    """None if the pattern is malformed."""
    import regex

    source = re.sub(_ESCAPE, _respell, to_bytes(pattern))
    # Whether `#` starts a comment depends on flags inside the pattern, so both readings must fit.
    if len(source) > PATTERN_SIZE_MAX or not (_fits(source) and _fits(re.sub(_COMMENT, rb"\1", source))):
        raise LimitExceeded
    try:
        return regex.compile(source, sum(getattr(regex, flag.upper()) for flag in flags), cache_pattern=False)
    except (RecursionError, MemoryError):
        raise LimitExceeded from None
    except Exception:  # On a bad pattern `regex` raises its own error, ValueError, KeyError and more.
        return None


def _respell(escape: re.Match[bytes]) -> bytes:
    """Spell an escape that only PCRE knows so that `regex` knows it."""
    literal, hexadecimal, group = escape.groups()
    if literal is not None:
        return re.escape(literal)
    if hexadecimal:
        return rb"\x" + hexadecimal.zfill(2)
    return b"(?P=%s)" % group if group else _RESPELT.get(escape[0], escape[0])


def _fits(source: bytes) -> bool:
    """`regex` makes one more copy of whatever `+` or `{9}` demands, so nesting them could fill the memory."""
    size = last_item = 0
    group_starts = []
    for piece in re.finditer(_PIECE, source):
        if piece[0] == b"+" or piece[1]:
            copies = int(b"0" + b"".join(piece[1].split()).lstrip(b"0")[:9]) if piece[1] else 1
            size += last_item * copies
            last_item *= copies + 1
        else:
            if piece[0] == b"(":
                group_starts.append(size)
            size += len(piece[0])
            last_item = size - group_starts.pop() if piece[0] == b")" and group_starts else len(piece[0])
        if size > PATTERN_SIZE_MAX:
            return False
    return True
