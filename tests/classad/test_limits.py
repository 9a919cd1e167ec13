"""What is long must work, and what is past a bound must fail cleanly."""

import inspect
import sys
from collections.abc import Callable

import pytest

from kuntur.classad.engine import (
    ERROR,
    ExpressionError,
    TextScope,
    Val,
    conjuncts,
    evaluate,
    parse,
    quote,
    references,
    value_text,
)
from kuntur.classad.forms import format_json, format_xml, parse_ads
from kuntur.classad.limits import LIST_LENGTH_MAX, NESTING_MAX, TEXT_LENGTH_MAX, TOKENS_MAX

IDS = range(5000)
LONG = {
    "alternatives": (" || ".join(f"(Id == {i} && Proc == 0)" for i in IDS), True),
    "conditions": (" && ".join(f"Id >= {i}" for i in IDS), True),
    "sum": (" + ".join(map(str, IDS)) + " - Id", sum(IDS[:-1])),
    "ladder": ("".join(f"Id == {i} ? {2 * i} : " for i in IDS) + "0", 2 * IDS[-1]),
    "defaults": (" ?: ".join(f"a{i}" for i in IDS) + " ?: Id", IDS[-1]),
}
NESTINGS = {
    "parentheses": ("(", ")"),
    "lists": ("{", "}"),
    "ads": ("[ a = ", " ]"),
    "calls": ("int(", ")"),
    "choices": ("ifThenElse(false,0,", ")"),
    "outcomes": ("true ? ", " : 0"),
    "negations": ("!", ""),
    "subscripts": ("", "[0]"),
}


def run(text: str, **attributes: str) -> Val:
    return evaluate(parse(text), TextScope(attributes))


@pytest.mark.parametrize(("text", "expected"), LONG.values(), ids=LONG)
def test_long_chains_work(text: str, expected: Val) -> None:
    assert run(text, Id=str(IDS[-1]), Proc="0") == expected
    assert parse(text).text == parse(text).old_text == text
    assert "id" in references(parse(text)).bare


@pytest.mark.parametrize(("opening", "closing"), NESTINGS.values(), ids=NESTINGS)
def test_nesting_works_up_to_the_limit_and_is_refused_beyond(opening: str, closing: str) -> None:
    deepest = parse(opening * (NESTING_MAX - 1) + "a" + closing * (NESTING_MAX - 1))
    assert parse(deepest.text) == deepest
    assert value_text(evaluate(deepest)) != "error"
    assert len(conjuncts(deepest)) == 1
    assert parse_ads(format_json({"A": deepest.text})) == [{"A": deepest.text}]
    assert format_xml({"A": deepest.text}).endswith("</c>\n")
    for levels in (NESTING_MAX, 50_000):
        with pytest.raises(ExpressionError, match=f"nested more than {NESTING_MAX} levels"):
            parse(opening * levels + "a" + closing * levels)


def test_a_caller_short_of_stack_gets_no_recursion_error() -> None:
    def with_little_stack(action: Callable[[], object], frames: int | None = None) -> object:
        frames = sys.getrecursionlimit() - len(inspect.stack(0)) - 60 if frames is None else frames
        return with_little_stack(action, frames - 1) if frames else action()

    expr = parse("~" * 100 + "7")
    assert with_little_stack(lambda: evaluate(expr)) is ERROR
    with pytest.raises(ExpressionError, match="nested too deeply"):
        with_little_stack(lambda: parse("~" * 100 + "8"))


def test_oversized_text_is_refused() -> None:
    with pytest.raises(ExpressionError, match="longer than"):
        parse(quote("x" * TEXT_LENGTH_MAX))
    with pytest.raises(ExpressionError, match="longer than"):
        parse('"' + "x" * (TEXT_LENGTH_MAX - 10) + "\x01" * 5 + '"')  # Too long only once it is escaped.
    with pytest.raises(ExpressionError, match="tokens"):
        parse("[a = 1" + ";" * TOKENS_MAX + "]")


def test_the_cache_keeps_an_expression_until_it_is_full() -> None:
    first = parse("cached + 1")
    assert parse("cached + 1") is first
    parse("a" * (TEXT_LENGTH_MAX // 2))
    assert parse("cached + 1") is not first


def ladder(rung: str, bottom: str, height: int) -> dict[str, str]:
    """Attributes a0, a1 and so on, in each of which @ stands for the next."""
    return {f"a{i}": rung.replace("@", f"a{i + 1}") for i in range(height)} | {f"a{height}": bottom}


@pytest.mark.parametrize(
    ("rung", "bottom", "tolerable", "excessive"),
    [
        ("@ + 1", "0", 100, 5000),
        ("@ + @", "1", 10, 60),
        ("strcat(@, @)", quote("x" * 1000), 5, 13),
        ("join(@, {1, 2, 3, 4, 5, 6, 7, 8, 9})", '"x"', 4, 30),
        ('replaceAll("^.", @, strcat(@, "x"))', '"x"', 4, 60),
        ("evalInEachContext(MY.@ ?: 0, {[], [], []})", "0", 3, 60),
    ],
    ids=["depth", "steps", "strcat", "join", "replace", "lists"],
)
def test_runaway_evaluation_is_an_error(rung: str, bottom: str, tolerable: int, excessive: int) -> None:
    assert run("isError(a0)", **ladder(rung, bottom, tolerable)) is False
    assert run("isError(a0)", **ladder(rung, bottom, excessive)) is ERROR


def test_endless_eval_is_an_error() -> None:
    assert run("eval(Code)", Code='"eval(Code)"') is ERROR


def test_reading_a_long_string_is_not_free() -> None:
    long = quote("x" * 2_000_000)
    assert run("s == s", s=long) is True
    assert run(" && ".join(["s == s"] * 1000), s=long) is ERROR


def test_list_length_is_bounded() -> None:
    assert run("size(split(s))", s=quote("a," * 1000)) == 1000
    assert run("size(split(s))", s=quote("a," * (LIST_LENGTH_MAX + 1))) is ERROR


@pytest.mark.parametrize(
    "pattern",
    [
        "^(a|aa)+$",
        "((a{1000}){1000}){1000}",
        "(?x)(a{9 9 9}) {9#\n99}",
        "(" * 25 + "a" + ")+" * 25,
        "(" * 2000 + ")" * 2000,
        "a|" * 20_000,
    ],
    ids=["backtracking", "unrolling", "verbose unrolling", "doubling", "nesting", "length"],
)
def test_runaway_patterns_are_an_error(pattern: str) -> None:
    assert run("isError(regexp(p, s))", p=quote(pattern), s=quote("a" * 80 + "b")) is ERROR


def test_everyday_repeats_are_allowed() -> None:
    assert run("regexp(p, s)", p=quote("(a|b)+," * 40), s=quote("ab," * 40)) is True
    pattern = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}:\w{64}$"
    assert (
        run("regexp(p, s)", p=quote(pattern), s=quote("12345678-0000-0000-0000-123456789abc:" + "f" * 64))
        is True
    )
