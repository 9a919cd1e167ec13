"""Whole ads in the long, JSON, new and XML forms."""

import json
from collections.abc import Callable
from xml.etree import ElementTree

import pytest

from kuntur.classad.engine import ExpressionError, parse, quote
from kuntur.classad.forms import format_json, format_json_line, format_long, format_new, format_xml, parse_ads

AD = {
    "Cmd": quote('C:\\bin\\"é".exe'),
    "args": parse('{1, 2.5, x + 1, {}, [a = "<&>"]}').text,
    "Nothing": "undefined",
    "Bad": "error",
    "OK": "true",
    "Requirements": parse('TARGET.Arch =?= "X86_64" && !Busy').text,
    "Lookalike": quote("/Expr(1)/"),
}


def test_long() -> None:
    assert format_long(AD).splitlines(keepends=True) == [
        'args = { 1,2.5,x + 1,{  },[ a = "<&>" ] }\n',
        "Bad = error\n",
        'Cmd = "C:\\bin\\\\"é\\".exe"\n',
        'Lookalike = "/Expr(1)/"\n',
        "Nothing = undefined\n",
        "OK = true\n",
        'Requirements = TARGET.Arch =?= "X86_64" &&  !Busy\n',
    ]


def test_json_is_laid_out_as_by_condor_q() -> None:
    ad = {"RequestDisk": "DiskUsage", "Cmd": '"/home/user/train.sh"', "ClusterId": "3", "List": "{ 1 }"}
    assert format_json(ad).splitlines() == [
        "{",
        '  "ClusterId": 3,',
        '  "Cmd": "/home/user/train.sh",',
        '  "List": [',
        "    1",
        "  ],",
        r'  "RequestDisk": "\/Expr(DiskUsage)\/"',
        "}",
    ]
    assert format_json_line({"b": "{ 1,2 }", "A": "undefined"}) == '{"A": null,"b": [1,2]}'


def test_json_stays_valid_whatever_a_string_holds() -> None:
    string = 'tab\t \x01 \udcff "é"'
    ad = {"S": quote(string), "Infinite": 'real("INF")'}
    assert json.loads(format_json(ad).encode()) == {"S": string, "Infinite": '/Expr(real("INF"))/'}
    assert parse_ads(format_json(ad)) == [ad]


def test_xml() -> None:
    elements = {a.get("n"): a[0] for a in ElementTree.fromstring(format_xml(AD))}
    assert [element.tag for element in elements.values()] == ["l", "er", "s", "s", "un", "b", "e"]
    assert [member.tag for member in elements["args"]] == ["i", "r", "e", "l", "c"]
    assert elements["args"].findtext("c/a/s") == "<&>"
    assert elements["Requirements"].text == AD["Requirements"]
    assert format_xml({"A": "false"}) == '<c>\n    <a n="A"><b v="f"/></a>\n</c>\n'


@pytest.mark.parametrize(
    ("form", "frame"),
    [
        (format_long, "%s\n%s"),
        (format_long, "\ufeff# Comment\n%s*** ClusterId = 1\n%s\r\n\r\n"),
        (format_json, "[\n%s\n,\n%s\n]\n"),
        (format_json_line, "%s\n%s\n"),
        (format_new, "// Comment\n%s\n%s"),
        (format_new, "{\n%s,\n%s\n}\n"),
    ],
)
def test_each_form_is_detected_and_read_back(form: Callable[[dict], str], frame: str) -> None:
    other = {"A": "1"}
    assert parse_ads(frame % (form(AD), form(other))) == [AD, other]


@pytest.mark.parametrize("text", ["", " \n\n", "[\n]\n"])
def test_an_empty_listing_has_no_ads(text: str) -> None:
    assert parse_ads(text) == []


def test_a_name_bound_twice_keeps_its_last_value() -> None:
    assert parse_ads("Cpus = 1\nCPUS = 2") == parse_ads("[Cpus = 1; CPUS = 2]") == [{"Cpus": "2"}]


@pytest.mark.parametrize(
    ("text", "cause", "offset"),
    [
        ("A = 1\nB = 2 +\n", "expected a value", 13),
        ("A = 1\nno equals\n", "expected Name = value", 6),
        ("[a = 1] b", "expected '\\['", 8),
        ('{"a": "\\/Expr(1)\\/", }', "malformed JSON", 21),
        ('[{"a": 1}, 2]', "expected a JSON object", 0),
        ('{"a": "\\u0000"}', "NUL", 0),
        pytest.param('{"a": ' + "[" * 200 + "]" * 200 + "}", "nested more than", 0, id="deep"),
        pytest.param('{"a": ' + "[" * 100_000, "nested more than", 0, id="bottomless"),
    ],
)
def test_malformed_ads_are_refused(text: str, cause: str, offset: int) -> None:
    with pytest.raises(ExpressionError, match=cause) as refusal:
        parse_ads(text)
    assert refusal.value.offset == offset
