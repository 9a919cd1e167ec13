"""-af, -format and whole ads. The expected texts are what HTCondor 23.9.6 printed for the same job."""

import json
import shlex
from itertools import islice

import pytest

from kuntur.cli import listing, queue
from kuntur.cli.flags import UsageError
from kuntur.cli.records import cell_rows, job_records
from kuntur.protocol.jobs import JobRows

AD = {"S": r'"a b\"c"', "F": "2.5", "B": "true", "L": '{ 1,"a",2.0 }', "E": "F + ProcId"}
JOBS = JobRows(2, [(0, 2)], AD)
JOB = JobRows(2, [(1, 2)], AD)


def requested(line):
    return listing.requested(queue.SYNTAX.parse(shlex.split(line)))


def printed(line, *answer):
    return "".join(requested(line).render(job_records(answer)))


@pytest.mark.parametrize(
    ("modifiers", "expected"),
    [
        ("", 'a b"c 3.5 undefined error\n'),
        (":j", '2.1 a b"c 3.5 undefined error\n'),
        (":jr", '2.1 "a b\\"c" F + ProcId undefined 1 / 0\n'),
        (":V", '"a b\\"c" 3.5 undefined error\n'),
        (":jl", 'ID = 2.1 S = a b"c E = 3.5 Nope = undefined 1/0 = error\n'),
        (":t", 'a b"c\t3.5\tundefined\terror\n'),
        (":,", 'a b"c, 3.5, undefined, error\n'),
        (":,t", 'a b"c,\t3.5,\tundefined,\terror\n'),
        (":n", 'a b"c\n 3.5\n undefined\n error\n'),
        (":g,", '\na b"c,3.5,undefined,error\n'),
        (":lng", '\nS = a b"c\nE = 3.5\nNope = undefined\n1/0 = error\n'),
    ],
)
def test_autoformat(modifiers, expected):
    assert printed(f"-af{modifiers} S E Nope 1/0", JOB) == expected


def test_autoformat_of_numbers_and_lists():
    assert printed("-af F*1e20 1.0/3 {F,E} B", JOB) == "2.5E+20 0.3333333333333333 { F,E } true\n"


def test_headings():
    assert (
        printed("-af:jh S ProcId", JOBS)
        == ' ID      S     ProcId\n   2.0   a b"c 0     \n   2.1   a b"c 1     \n'
    )
    assert printed("-af:h ProcId Owner") == "ProcId Owner\n"


@pytest.mark.parametrize(
    ("conversion", "expected"),
    [
        ("%s", '[a b"c]|[2.5]|[true]|[{ 1,"a",2.0 }]|[F + ProcId]|||'),
        ("%ld", "|[2]|[1]||[3]|||[66]"),
        ("%5.2f", "     |[ 2.50]|[ 1.00]|     |[ 3.50]|     |     |[66.00]"),
        ("%v", '[a b"c]|[2.5]|[true]|[{ 1,"a",2.0 }]|[3.5]|[undefined]|[error]|[66]'),
        ("%V", '["a b\\"c"]|[2.5]|[true]|[{ 1,"a",2.0 }]|[3.5]|[undefined]|[error]|[66]'),
        ("%r", '["a b\\"c"]|[2.5]|[true]|[{ 1,"a",2.0 }]|[F + ProcId]|[undefined]|[1 / 0]|[ProcId + 65]'),
        ("%.1s", "[a]|[2]|[t]|[{]|[F]|||"),
        ("%x", "|[2]|[1]||[3]|||[42]"),
        ("%g", "|[2.5]|[1]||[3.5]|||[66]"),
        ("no", "[no]|[no]|[no]|[no]|[no]|[no]|[no]|[no]"),
        (r"\t%i\x41%%", "|[\t2A%]|[\t1A%]||[\t3A%]|||[\t66A%]"),
    ],
)
def test_format(conversion, expected):
    expressions = ["S", "F", "B", "L", "E", "Nope", "1/0", "ProcId+65"]
    assert "|".join(printed(f"-format '[{conversion}]' {text}", JOB) for text in expressions) == expected


def test_format_beside_autoformat():
    assert printed("-format '%d ' ClusterId -af ProcId S", JOBS) == '2  0 a b"c\n2  1 a b"c\n'
    assert printed(r"-format %u\\n -1 -format %T 66 -format %c 66", JOB) == "4294967295\n  0+00:01:06B"


def test_whole_ads_hold_only_the_chosen_attributes():
    assert printed("-l -attributes s,E", JOBS) == 'E = F + ProcId\nS = "a b\\"c"\n\n' * 2
    assert printed("-json -attributes ProcId", JOBS) == '[\n{\n  "ProcId": 0\n}\n,\n{\n  "ProcId": 1\n}\n]\n'
    assert printed("-jsonl -attributes ProcId,F", JOB) == '{"F": 2.5,"ProcId": 1}\n'
    assert printed("-long:new -attributes F", JOBS) == "{\n[ F = 2.5 ]\n,\n[ F = 2.5 ]\n}\n"
    assert printed("-xml -attributes B", JOB).endswith(
        '<classads>\n<c>\n    <a n="B"><b v="t"/></a>\n</c>\n</classads>\n'
    )
    assert json.loads(printed("-json -long -af F", JOB)) == [{"ClusterId": 2, "ProcId": 1, "F": 2.5}]


def test_no_ads():
    assert printed("-json") == printed("-long") == printed("-af S") == ""
    assert printed("-xml").endswith("<classads>\n</classads>\n")


@pytest.mark.parametrize(
    ("line", "projection"),
    [
        ("-af:j Owner MY.A+b -format %d Owner", ["a", "b", "owner"]),
        ("-af 1+1", []),
        ("-af 'eval(Name)'", None),
        ("-long", None),
        ("-json -attributes A,B", ["A", "B"]),
    ],
)
def test_only_what_is_printed_is_fetched(line, projection):
    assert requested(line).projection == projection


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-af:z A", "no modifier 'z'"),
        ("-af 'A +* 2'", r"A \+\* 2\n {7}\^"),
        ("-format '%d %d' A", "several conversions"),
        ("-format 100% A", "unknown conversion"),
        ("-long:yaml", "no form"),
    ],
)
def test_mistakes(line, message):
    with pytest.raises(UsageError, match=message):
        requested(line)


def test_columns_reach_through_shared_expressions():
    rows = JobRows(1, [(0, 1), (5, 7)], {"Twice": "2 * Size"}, {"Size": ["1", "", "ProcId"]})
    assert printed("-af:j Twice", rows) == "1.0 2\n1.5 undefined\n1.6 12\n"


def test_random_values_differ_among_jobs():
    rows = JobRows(1, [(0, 20)], {"Lot": "random(1000000)"})
    for text in ("Lot", "'random(1000000)'"):
        assert len(set(printed(f"-af {text}", rows).split())) > 1


def test_what_does_not_vary_is_read_once_and_rows_stream():
    readings = []

    def shared(job):
        readings.append(job)
        return job.string("S")

    rows = cell_rows(job_records([JobRows(1, [(0, 10**15)], AD)]), [shared, lambda job: str(job.value("E"))])
    assert list(islice(rows, 3)) == [['a b"c', "2.5"], ['a b"c', "3.5"], ['a b"c', "4.5"]]
    assert len(readings) == 1
