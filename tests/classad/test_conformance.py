"""Replays expressions whose answers were recorded from HTCondor 25.14.1, in UTC and the C locale.

A case is `{"expr", "my"?, "target"?, "type", "value", "tag"?}`. The tag `oracle-bug` marks an answer
that is plainly wrong, and `version-dependent` one on which HTCondor's releases differ.
"""

import json
import math
from pathlib import Path

import pytest

from kuntur.classad.engine import ERROR, UNDEFINED, AdValue, ExpressionError, ListValue, Val, evaluate, parse
from kuntur.classad.spelling import name_non_finite

CASES = [json.loads(line) for line in Path(__file__).with_name("conformance.jsonl").read_bytes().splitlines()]
TYPE_NAMES = {bool: "boolean", int: "integer", float: "real", str: "string"}


def describe(value: Val) -> dict:
    if value is UNDEFINED or value is ERROR:
        return {"type": value.value, "value": None}
    if isinstance(value, ListValue):
        return {"type": "list", "value": [describe(member) for member in value.members()]}
    if isinstance(value, AdValue):
        names = value.frame.record().names
        return {"type": "classad", "value": {name: describe(value.frame.subscript(name)) for name in names}}
    if isinstance(value, float):
        real = pytest.approx(value, rel=1e-12, abs=0) if math.isfinite(value) else name_non_finite(value)
        return {"type": "real", "value": real}
    return {"type": TYPE_NAMES.get(type(value)), "value": value}


def answer(case: dict) -> dict:
    try:
        expr = parse(case["expr"])
    except ExpressionError:
        return {"type": "syntax-error", "value": None}
    target = parse(case["target"]) if "target" in case else None
    return describe(evaluate(expr, parse(case.get("my", "[]")), target))


def recorded(case: dict) -> dict:
    return {"type": case["type"], "value": case.get("value")}


@pytest.mark.parametrize("tag", [None, "version-dependent"])
def test_answers_are_htcondors(tag: str | None) -> None:
    cases = [case for case in CASES if case.get("tag") == tag]
    wrong = [(case["expr"], answer(case), recorded(case)) for case in cases if answer(case) != recorded(case)]
    assert cases
    assert wrong == []


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("99999999999999999999", 1e20),
        ('int("9007199254740993")', 9007199254740993),
        ("pow(-2, 3)", -8),
        ("pow(-1, 5)", -1),
        ("quantize(-5, 4)", -4),
        ("quantize(5, -4)", 4),
        ('stringListAvg("1,2")', 1.5),
        ('stringListMax("-4,-2")', -2),
        ('stringListMax("-0.5")', -0.5),
        ('regexpMember("(", {"a"})', ERROR),
        ("-8 >>> 0", -8),
        ('string(absTime(strcat("2020-01-02", "Z")))', "2020-01-02T00:00:00-00:00"),
    ],
)
def test_htcondors_bugs_are_not_copied(text: str, right: Val) -> None:
    assert repr(evaluate(parse(text))) == repr(right)
