"""Evaluation, scopes and analysis, as the rest of Kuntur sees them."""

import gc
import subprocess
import sys
import time
from http import HTTPMethod, HTTPStatus

import pytest

from kuntur.classad.engine import (
    ERROR,
    UNDEFINED,
    Expr,
    TextScope,
    Val,
    conjuncts,
    evaluate,
    evaluate_attribute,
    is_true,
    parse,
    references,
    value_text,
)

NOON = 1_700_049_600  # Wednesday 2023-11-15, in UTC.


class PlainScope:
    """The least that a Scope can be."""

    def __init__(self, **attributes: Expr | float | str) -> None:
        self.lookup = attributes.get


def test_a_scope_may_mix_plain_values_and_expressions() -> None:
    job = PlainScope(cpus=2, zero=0, name="", fits=parse("TARGET.Cpus >= Cpus * 1.5 && Load < 1"))
    assert evaluate_attribute("fits", job, PlainScope(cpus=3, load=0.5)) is True
    assert evaluate_attribute("fits", job, PlainScope(cpus=2, load=0.5)) is False
    assert evaluate_attribute("fits", job) is UNDEFINED
    assert [evaluate_attribute(key, job) for key in ("zero", "name", "absent")] == [0, "", UNDEFINED]
    assert evaluate(parse("size(MY)"), job) is ERROR


def test_an_enumerations_member_is_its_value() -> None:
    scope = PlainScope(code=HTTPStatus.OK, method=HTTPMethod.GET)
    assert evaluate(parse('Code is 200 && Method is "GET"'), scope) is True


def test_a_text_scope_ignores_case_and_confines_a_bad_text() -> None:
    scope = TextScope({"RequestCpus": "2", "Broken": "1 +", "Twice": "requestCPUS * 2"})
    assert evaluate_attribute("twice", scope) == 4
    assert evaluate_attribute("broken", scope) is ERROR
    assert (
        value_text(evaluate(parse("MY"), scope))
        == "[ Twice = requestCPUS * 2; Broken = error; RequestCpus = 2 ]"
    )


def test_an_ad_matched_against_its_twin_is_no_cycle() -> None:
    text = "Leader ? TARGET.Depth + 1 : 0"
    my, target = (TextScope({"Leader": leader, "Depth": text}) for leader in ("true", "false"))
    assert evaluate_attribute("depth", my, target) == 1


def test_a_lists_members_are_read_where_the_list_was_written() -> None:
    my, target = TextScope({"a": "1"}), TextScope({"a": "7", "l": "{a, a}"})
    assert evaluate(parse("sum(TARGET.l) == TARGET.l[0] + TARGET.l[1]"), my, target) is True


def test_an_attribute_named_target_does_not_hide_the_target() -> None:
    my = TextScope({"Target": '"mars"'})
    assert evaluate(parse("strcat(Target, TARGET.Cpus)"), my, TextScope({"Cpus": "4"})) == "mars4"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("time()", NOON),
        ("CurrentTime", NOON),
        ("MY.CurrentTime", NOON),
        ('eval("time()")', NOON),
        ("int(absTime())", NOON),
        ("int(currentTime())", NOON),
        ("int(dayTime())", 12 * 3600),
        ("int(timeZoneOffset())", 0),
        ("formatTime()", "Wed Nov 15 12:00:00 2023"),
    ],
)
def test_now_replaces_the_clock(text: str, expected: Val) -> None:
    assert evaluate(parse(text), now=NOON + 0.9) == expected
    assert references(parse(text)).volatile


def test_without_now_the_clock_is_read_once(monkeypatch: pytest.MonkeyPatch) -> None:
    readings = [NOON + 1, NOON]
    monkeypatch.setattr(time, "time", readings.pop)
    assert evaluate(parse("time() + time()")) == 2 * NOON


def test_times_follow_the_local_zone(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
    time.tzset()
    assert evaluate(parse('formatTime(time(), "%H %Z")'), now=NOON) == "07 EST"
    assert evaluate(parse('string(absTime("2023-07-01 12:00"))')) == "2023-07-01T12:00:00-04:00"


def test_random_covers_its_range() -> None:
    assert {evaluate(parse("random(3)")) for _ in range(200)} == {0, 1, 2}
    assert all(0 <= evaluate(parse("random(0.5)")) < 0.5 for _ in range(20))
    assert references(parse("random()")).volatile


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('userHome("root")', "/root"),
        ('strcat(substr("ó", 0, 1), substr("ó", 1)) is "ó"', True),
        ('replaceAll("x*", "ab", "-")', "-a-b-"),
        (r'regexp("^\\x{41}\\e\\N$", "A\033z")', True),
        ('formatTime(splitTime(86400), "%F")', "1970-01-02"),
        ("absTime(1e18)", ERROR),
        ("relTime(1) / 0", ERROR),
    ],
)
def test_function_corners(text: str, expected: Val) -> None:
    assert evaluate(parse(text)) == expected


def test_is_true() -> None:
    assert all(map(is_true, [True, 2, -0.5]))
    assert not any(map(is_true, [False, 0, 0.0, "true", UNDEFINED, ERROR, evaluate(parse("{true}"))]))


def test_references_sort_names_by_side() -> None:
    found = references(parse("MY.A + target.B > C && member(D, {TARGET.Gpu.Mem, [x = E].x}) ? -f[G] : 0"))
    assert (found.my, found.target) == ({"a"}, {"b", "gpu", "mem"})
    assert found.bare == {"c", "d", "e", "f", "g", "x"}
    assert not found.dynamic
    assert not found.volatile


@pytest.mark.parametrize("text", ['eval("a")', 'MY["a"]', "size(TARGET)", "other.a", "TARGET.TARGET.a"])
def test_references_own_up_to_names_that_they_cannot_see(text: str) -> None:
    assert references(parse(text)).dynamic


@pytest.mark.parametrize(
    ("text", "expected"),
    [("(a && (b || c)) && ((d > 1))", ["a", "b || c", "d > 1"]), ("a && b || c", ["a && b || c"])],
)
def test_conjuncts(text: str, expected: list[str]) -> None:
    assert [condition.text for condition in conjuncts(parse(text))] == expected


def test_evaluation_leaves_no_cycles_to_collect() -> None:
    my, target = TextScope({"a": "TARGET.b + [x = c].x", "c": "1"}), TextScope({"b": "size({TARGET.c})"})
    assert evaluate_attribute("a", my, target) == 2
    gc.collect()
    evaluate_attribute("a", my, target)
    assert gc.collect() == 0


def test_the_engine_imports_nothing_heavy() -> None:
    program = """
import sys
before = set(sys.modules)
from kuntur.classad import engine, forms
engine.evaluate(engine.parse("a > 1.5"))
print(*set(sys.modules) - before)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    heavy = {
        "regex",
        "json",
        "random",
        "datetime",
        "dataclasses",
        "kuntur.classad.api",
        "kuntur.classad.functions",
    }
    assert "kuntur.classad.engine" in loaded
    assert loaded & heavy == set()
