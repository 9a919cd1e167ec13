"""Ads as JSON. What JSON has no value for travels as a string of the form `"\\/Expr(text)\\/"`."""

import math
import re
from collections.abc import Iterable, Iterator

from kuntur.classad.errors import ExpressionError
from kuntur.classad.limits import NESTING_MAX
from kuntur.classad.parser import parse
from kuntur.classad.spelling import OLD
from kuntur.classad.syntax import Expr, ListExpr, Literal, Record
from kuntur.classad.values import INTEGER_MAX, INTEGER_MIN, UNDEFINED, from_bytes, to_bytes

_ESCAPES = {'"': '\\"', "\\": "\\\\", "\b": "\\b", "\f": "\\f", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
# Only its escaped slash tells an expression from a string, and a JSON decoder drops the escape.
# So before decoding it is turned into a NUL, which no ClassAd string holds.
_EXPR_OPENING = r'(?<!\\)"\\/Expr\('
_EXPR_MARK = "\0"


def write_object(bindings: Iterable[tuple[str, Expr]], margin: str) -> str:
    """`margin` starts each line: a newline and the indentation so far, or nothing for one line."""
    inner = margin and margin + "  "
    members = [f'{inner}"{_escape(name)}": {_write(value, inner)}' for name, value in bindings]
    return "{" + ",".join(members) + margin + "}"


def _write(expr: Expr, margin: str) -> str:
    if isinstance(expr, Literal):
        value = expr.value
        if isinstance(value, str):
            return f'"{_escape(value)}"'
        if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return OLD.scalar(value)
        if value is UNDEFINED:
            return "null"
    elif isinstance(expr, ListExpr):
        inner = margin and margin + "  "
        return "[" + ",".join([inner + _write(member, inner) for member in expr.children]) + margin + "]"
    elif isinstance(expr, Record):
        return write_object(expr.bindings(), margin)
    return f'"\\/Expr({_escape(expr.text)})\\/"'


def _escape(string: str) -> str:
    if string.isprintable():
        return string.replace("\\", "\\\\").replace('"', '\\"')
    return re.sub(r'["\\\x00-\x1f\ud800-\udfff]', _escape_character, string)


def _escape_character(match: re.Match[str]) -> str:
    return _ESCAPES.get(match[0]) or f"\\u{ord(match[0]):04X}"


def read_objects(text: str) -> Iterator[list[tuple[str, Expr]]]:
    """The ads in JSON objects, which may follow one another or stand in an array."""
    import json

    # The replacement is as long as what it replaces, so offsets in errors stay true.
    marked = re.sub(_EXPR_OPENING, r' "\\u0000', text)
    decoder = json.JSONDecoder(parse_int=_read_integer)
    next_value = re.compile(r"\S")
    position = 0
    while match := next_value.search(marked, position):
        try:
            value, position = decoder.raw_decode(marked, match.start())
        except json.JSONDecodeError as error:
            raise ExpressionError(f"malformed JSON ({error.msg})", error.pos, text) from None
        except RecursionError:
            raise _too_deep() from None
        for ad in value if isinstance(value, list) else [value]:
            if not isinstance(ad, dict):
                raise ExpressionError("expected a JSON object", match.start(), text)
            yield _read_bindings(ad, NESTING_MAX)


def _read_integer(digits: str) -> int | float:
    fits = len(digits) <= len(str(INTEGER_MIN)) and INTEGER_MIN <= int(digits) <= INTEGER_MAX
    return int(digits) if fits else float(digits)


def _read_bindings(ad: dict[str, object], levels_left: int) -> list[tuple[str, Expr]]:
    if "" in ad:
        raise ExpressionError("an attribute's name cannot be empty")
    return [(_read_string(name), _read(value, levels_left)) for name, value in ad.items()]


def _read(value: object, levels_left: int) -> Expr:
    if isinstance(value, (dict, list)) and levels_left == 0:
        raise _too_deep()
    expr: Expr
    if isinstance(value, dict):
        expr = Record(_read_bindings(value, levels_left - 1))
    elif isinstance(value, list):
        expr = ListExpr([_read(member, levels_left - 1) for member in value])
    elif isinstance(value, str):
        is_expr = value.startswith(_EXPR_MARK) and value.endswith(")/")
        expr = parse(value[1:-2]) if is_expr else Literal(_read_string(value))
    else:
        expr = Literal(value if isinstance(value, (int, float)) else UNDEFINED)
    if expr.height > levels_left:
        raise _too_deep()
    return expr


def _read_string(string: str) -> str:
    if "\0" in string:
        raise ExpressionError("a string cannot hold a NUL character")
    return from_bytes(to_bytes(string))


def _too_deep() -> ExpressionError:
    return ExpressionError(f"nested more than {NESTING_MAX} levels deep")
