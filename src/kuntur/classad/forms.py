"""Whole ads in the forms that the commands print and read. An ad maps names to canonical texts."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeAlias

from kuntur.classad import json_form
from kuntur.classad.engine import to_old
from kuntur.classad.errors import ExpressionError
from kuntur.classad.parser import parse, parse_old, parse_records
from kuntur.classad.spelling import CANONICAL, NEW, escape, is_attribute_name, name_non_finite
from kuntur.classad.syntax import Expr, ListExpr, Literal, Record
from kuntur.classad.times import AbsTime, RelTime
from kuntur.classad.values import ERROR, Scalar, lower

Reader: TypeAlias = Callable[[str], Iterator[Iterable[tuple[str, Expr]]]]

# An empty array is told from an empty ad of the new form by the spaces that the ad is printed with.
_JSON_START = r'\s*+(?:\[\s*+\{|\{\s*+["}]|\[[\r\n]*+\]\s*+\Z)'
_NEW_START = r"\s*+[\[{/]"


def format_long(ad: Mapping[str, str]) -> str:
    """`Name = value` lines, as from `condor_q -long`."""
    return "".join([f"{name} = {to_old(ad[name])}\n" for name in sorted(ad, key=str.lower)])


def format_json(ad: Mapping[str, str]) -> str:
    """One object, as from `condor_q -json`, with no newline after it."""
    return json_form.write_object(_bindings(ad), margin="\n")


def format_json_line(ad: Mapping[str, str]) -> str:
    """One object on one line, with no newline after it."""
    return json_form.write_object(_bindings(ad), margin="")


def format_new(ad: Mapping[str, str]) -> str:
    """`[ Name = value; ... ]` on one line, with no newline after it."""
    return CANONICAL.record(f"{CANONICAL.name(name)} = {ad[name]}" for name in sorted(ad, key=str.lower))


def format_xml(ad: Mapping[str, str]) -> str:
    """One `<c>` element, as from `condor_q -xml`, ending in a newline."""
    return _xml_record(_bindings(ad), margin="\n") + "\n"


def _bindings(ad: Mapping[str, str]) -> list[tuple[str, Expr]]:
    return [(name, parse(ad[name])) for name in sorted(ad, key=str.lower)]


def _xml_record(bindings: Iterable[tuple[str, Expr]], margin: str) -> str:
    inner = margin + "    "
    elements = [f'{inner}<a n="{_xml_name(name)}">{_xml(value, inner)}</a>' for name, value in bindings]
    return f"<c>{''.join(elements)}{margin}</c>"


def _xml(expr: Expr, margin: str) -> str:
    if isinstance(expr, Literal):
        return _xml_scalar(expr.value)
    if isinstance(expr, ListExpr):
        return f"<l>{''.join([_xml(member, margin) for member in expr.children])}</l>"
    if isinstance(expr, Record):
        return _xml_record(expr.bindings(), margin)
    return f"<e>{_xml_text(expr.text)}</e>"


def _xml_scalar(value: Scalar) -> str:
    match value:
        case bool():
            return '<b v="t"/>' if value else '<b v="f"/>'
        case int():
            return f"<i>{value}</i>"
        case float():
            return f"<r>{NEW.real(value) if math.isfinite(value) else name_non_finite(value)}</r>"
        case str():
            return f"<s>{_xml_text(escape(value))}</s>"
        case AbsTime():
            return f"<at>{value}</at>"
        case RelTime():
            return f"<rt>{value}</rt>"
    return "<er/>" if value is ERROR else "<un/>"


def _xml_name(name: str) -> str:
    return _xml_text(escape(name)).replace('"', "&quot;")


def _xml_text(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def parse_ads(text: str) -> list[dict[str, str]]:
    """Every ad in `text`, whether its form is long, new or JSON. Raises ExpressionError."""
    return [_texts(bindings) for bindings in read_any(text)]


def _texts(bindings: Iterable[tuple[str, Expr]]) -> dict[str, str]:
    """A name that is bound twice keeps its first spelling and its last value."""
    spellings: dict[str, str] = {}
    return {spellings.setdefault(lower(name), name): value.text for name, value in bindings}


def read_any(text: str) -> Iterator[Iterable[tuple[str, Expr]]]:
    text = text.removeprefix("\ufeff")
    if re.match(_JSON_START, text):
        return json_form.read_objects(text)
    return read_new(text) if re.match(_NEW_START, text) else read_long(text)


def read_new(text: str) -> Iterator[Iterable[tuple[str, Expr]]]:
    return (record.bindings() for record in parse_records(text))


def read_long(text: str) -> Iterator[Iterable[tuple[str, Expr]]]:
    """Ads end at a blank line, or at one of the `***` banners of a history file. `#` starts a comment."""
    ad: list[tuple[str, Expr]] = []
    offset = 0
    for line in text.split("\n"):
        content = line.strip()
        if not content or content.startswith("***"):
            if ad:
                yield ad
            ad = []
        elif not content.startswith("#"):
            name, equals, value = line.partition("=")
            if not equals or not is_attribute_name(name.strip()):
                raise ExpressionError("expected Name = value", offset, text)
            indent = len(line) - len(value.lstrip(" "))
            try:
                ad.append((name.strip(), parse_old(line[indent:])))
            except ExpressionError as error:
                raise ExpressionError(error.cause, offset + indent + error.offset, text) from None
        offset += len(line) + 1
    if ad:
        yield ad
