"""Ads as plain Python values, and Python values as attributes."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from kuntur.classad import ClassAd, engine
from kuntur.classad.syntax import Literal, Record, as_expr
from kuntur.protocol.jobs import Ad, JobRows

# A list may have itself as a member.
DEPTH_MAX = 10

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def projection(attributes: Iterable[str] | None) -> list[str] | None:
    if isinstance(attributes, str):
        raise TypeError(f"attributes are a list of names: write [{attributes!r}]")
    return None if attributes is None else list(attributes)


def job_values(answer: Iterable[JobRows], names: Sequence[str] | None) -> Iterator[dict[str, Any]]:
    """What is a constant for all the jobs of a piece of the answer is read once."""
    for rows in answer:
        wanted = ["ClusterId", "ProcId", *([*rows.shared, *rows.columns] if names is None else names)]
        shared = {name.lower(): text for name, text in rows.shared.items()}
        constants = {
            name: _plain(parsed.value)
            for name in wanted
            if (text := shared.get(name.lower())) and isinstance(parsed := engine.parse(text), Literal)
        }
        others = [name for name in wanted if name not in constants]
        for ad in rows.ads():
            yield constants | values(ad, [name for name in others if names is not None or name in ad])


def values(ad: Ad, names: Iterable[str]) -> dict[str, Any]:
    scope = engine.TextScope(ad)
    return {name: _plain(engine.evaluate_attribute(name.lower(), scope)) for name in names}


def _plain(value: engine.Val, levels_left: int = DEPTH_MAX) -> Any:
    match value:
        case int() | float() | str():
            return value
        case engine.ListValue() if levels_left:
            return [_plain(member, levels_left - 1) for member in value.members()]
        case engine.AdValue() if levels_left and isinstance(record := as_expr(value), Record):
            return {
                name: _plain(value.frame.guarded(expr), levels_left - 1) for name, expr in record.bindings()
            }
        case engine.AbsTime():
            return _EPOCH + timedelta(seconds=value.seconds)
        case engine.RelTime():
            return value.seconds
    return None


def text_of(value: object) -> str:
    """A Python value, or an ExprTree, as the text of an attribute."""
    return engine.parse(repr(ClassAd({"Value": value}).lookup("Value"))).text
