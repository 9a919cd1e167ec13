"""Parsing and printing."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.classad.engine import (
    AbsTime,
    Expr,
    ExpressionError,
    RelTime,
    evaluate,
    is_attribute_name,
    parse,
    parse_old,
    quote,
    to_old,
    value_text,
)
from kuntur.classad.values import from_bytes
from tests.classad.expressions import SEEDED, SEEDS, expressions, token_soup


def shape(expr: Expr) -> object:
    return type(expr).__name__, [shape(child) for child in expr.children] or expr.text


def assert_round_trip(expr: Expr) -> None:
    again = parse(expr.text)
    assert (again.text, shape(again)) == (expr.text, shape(expr))
    assert not any(character < " " or "\x7f" <= character <= "\x9f" for character in expr.text)
    assert len(expr.text.encode().decode().splitlines()) == 1
    assert to_old(expr.text) == expr.old_text


@settings(SEEDED, max_examples=50)
@given(SEEDS)
def test_expressions_round_trip(seed: int) -> None:
    for text in expressions(seed):
        assert_round_trip(parse(text))


@pytest.mark.parametrize("text", ["- 5", "- 5 ?: 1", "5 .a", "1.5.a", "a.'b c'", "'a b'(1)", "1e999", "'is'"])
def test_texts_that_htcondor_misprints_round_trip(text: str) -> None:
    assert_round_trip(parse(text))


@SEEDED
@given(st.floats() | st.integers(-(2**63), 2**63 - 1) | st.booleans())
def test_numbers_round_trip_exactly(number: float) -> None:
    assert repr(evaluate(parse(value_text(number)))) == repr(number)


@SEEDED
@given(
    st.text().filter(lambda text: "\0" not in text)
    | st.binary().map(lambda b: from_bytes(b.replace(b"\0", b"")))
)
def test_strings_round_trip_exactly(string: str) -> None:
    expr = parse(quote(string))
    assert evaluate(expr) == string
    assert expr.text == quote(string)
    assert_round_trip(expr)


@pytest.mark.parametrize(
    "time", [AbsTime(0, 0), AbsTime(-5, 19_800), AbsTime(9, 61), RelTime(61), RelTime(-0.1)]
)
def test_times_round_trip_exactly(time: AbsTime | RelTime) -> None:
    assert evaluate(parse(value_text(time))) == time


@pytest.mark.parametrize(
    ("string", "literal"),
    [
        ("cóndor", '"cóndor"'),
        ('a"\\\n', r'"a\"\\\n"'),
        ("\x01\x7f\udcff\u2028", r'"\001\177\377\342\200\250"'),
        ("a\0b", '"a\ufffdb"'),
        ("\ud800", r'"\355\240\200"'),
    ],
)
def test_quote(string: str, literal: str) -> None:
    assert quote(string) == literal


@pytest.mark.parametrize(
    ("old", "canonical"),
    [
        (r'"C:\new\dir"', r'"C:\\new\\dir"'),
        ('"C:\\dir\\"  \r\n', r'"C:\\dir\\"'),
        (r'"say \"hi\""', r'"say \"hi\""'),
        (r'"a\\"b"', r'"a\\\"b"'),
        (r'regexp("\d",x) =?= true', r'regexp("\\d",x) is true'),
        ("0.1 + x =!= 1E+20", "1.000000000000000E-01 + x isnt 1.000000000000000E+20"),
    ],
)
def test_old_syntax(old: str, canonical: str) -> None:
    assert parse_old(old).text == canonical
    assert to_old(canonical) == old.rstrip()


def test_old_text_stays_on_one_line() -> None:
    assert to_old(quote("x\nOwner = root")) == r'"x\nOwner = root"'


@pytest.mark.parametrize(
    ("text", "cause", "offset"),
    [
        ("", "expected a value but found the end", 0),
        ("Memory > 4G", "malformed number '4G'", 9),
        ("Cpus = 4", "expected an operator but found '='", 5),
        ('a == "open', "unclosed string", 5),
        ("1 /* open", "unclosed comment", 2),
        ("f(1 2)", "expected ',' or ')' but found '2'", 4),
        ("a && é", "unexpected character 'é'", 5),
        ("1 + 017", "an integer cannot begin with 0", 4),
        ("²", "unexpected character '²'", 0),
    ],
)
def test_an_error_gives_cause_and_place(text: str, cause: str, offset: int) -> None:
    with pytest.raises(ExpressionError) as refusal:
        parse(text)
    assert (refusal.value.cause, refusal.value.offset) == (cause, offset)
    assert str(refusal.value).startswith(f"{cause} at character {offset + 1}")


def parse_or_refuse(text: str) -> None:
    for parser in (parse, parse_old):
        try:
            expr = parser(text)
        except ExpressionError as error:
            assert 0 <= error.offset <= len(text)
        else:
            assert_round_trip(expr)
            value_text(evaluate(expr))


@SEEDED
@given(st.text(st.characters(exclude_categories=[])))
def test_any_text_is_parsed_or_refused(text: str) -> None:
    parse_or_refuse(text)
    parse_or_refuse(f'"{text}"')


@SEEDED
@given(SEEDS)
def test_damaged_expressions_are_parsed_or_refused(seed: int) -> None:
    random = Random(seed)
    for text in expressions(seed, count=10):
        cut = random.randrange(len(text))
        parse_or_refuse(text[:cut] + token_soup(random, 1) + text[cut + random.randrange(3) :])
        parse_or_refuse(token_soup(random, 5))


def test_attribute_names() -> None:
    assert all(map(is_attribute_name, ["a", "_", "Cpus2", "parent"]))
    assert not any(map(is_attribute_name, ["", "2a", "a.b", "a b", "é", "TRUE", "isnt", "a\n"]))
