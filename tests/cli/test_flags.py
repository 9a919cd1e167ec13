import pytest

from kuntur.cli import actions, history, queue, status, wait
from kuntur.cli.flags import Flag, Given, Syntax, UsageError

SYNTAX = Syntax(
    "demo",
    "[JOB]...",
    "Shows things.",
    flags=[
        Flag("l[ong]", "", "Whole ads"),
        Flag("lim[it]", "N", "At most N"),
        Flag("f[ormat]", "FORMAT EXPR", "Through printf"),
        Flag("autof[ormat] af", "EXPR...", "Values\nand more", modifiers=True),
    ],
    examples=["kuntur demo -l"],
    unsupported="da[g] lo",
)


@pytest.mark.parametrize(
    ("line", "given", "operands"),
    [
        ("-l --lon 3", [Given("long", [])] * 2, ["3"]),
        ("1 --limit=5 2 -lim -1", [Given("limit", ["5"]), Given("limit", ["-1"])], ["1", "2"]),
        ("-f -%d -x", [Given("format", ["-%d", "-x"])], []),
        ("-af:jr A B==1 -l", [Given("autoformat", ["A", "B==1"], "jr"), Given("long", [])], []),
        ("--autof:,=a:b c", [Given("autoformat", ["a:b", "c"], ",")], []),
        ("- -- -l", [], ["-", "-l"]),
    ],
)
def test_command_lines(line, given, operands):
    assert SYNTAX.parse(line.split()) == (given, operands)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-li", "Unknown flag -li. Did you mean -limit?"),
        ("-fromat", "Did you mean -format?"),
        ("-da", "does not support HTCondor's flag -dag"),
        ("-lo", "does not support HTCondor's flag -lo"),
        ("-limit", "-limit must be followed by N"),
        ("-format %d", "must be followed by FORMAT EXPR"),
        ("-af -l", "must be followed by EXPR"),
        ("-long=1", "takes no value"),
        ("-long:x", "takes no modifiers"),
    ],
)
def test_mistakes(line, message):
    with pytest.raises(UsageError) as raised:
        SYNTAX.parse(line.split())
    assert message in str(raised.value)
    assert "kuntur demo -help" in str(raised.value)


@pytest.mark.parametrize("text", ["x", "-1", "nan", ""])
def test_numbers_are_checked(text):
    arguments = SYNTAX.parse(["-limit", text])
    for read in (arguments.integer, arguments.number):
        with pytest.raises(UsageError, match="-limit"):
            read("limit")


def test_help_comes_from_the_table(capsys):
    with pytest.raises(SystemExit) as raised:
        SYNTAX.parse(["--help"])
    assert raised.value.code == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"Usage: kuntur demo [FLAG...] [JOB]...", "-limit N At most N", "kuntur demo -l"} <= set(lines)


@pytest.mark.parametrize(
    ("syntax", "meanings"),
    [
        (queue.SYNTAX, "l=long lim=limit const=constraint nob=nobatch ho=hold held=hold all=allusers r=run"),
        (queue.SYNTAX, "sub=submitter g=global n=name p=pool js=json jsonl=jsonl tot=totals w=wide f=format"),
        (history.SYNTAX, "l=long m=limit con=constraint com=completedsince for=format forw=forwards"),
        (status.SYNTAX, "av=avail cl=claimed run=claimed com=compact con=constraint t=total l=long"),
        (actions.REMOVE, "all=all const=constraint forcex=forcex reason=reason name=name"),
        (wait.SYNTAX, "wait=wait num=num"),
    ],
)
def test_the_abbreviations_that_people_type(syntax, meanings):
    for word, name in (pair.split("=") for pair in meanings.split()):
        assert syntax.parse([f"-{word}", "x", "y"]).given[0].name == name
