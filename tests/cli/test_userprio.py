import pytest

from kuntur.cli import userprio
from kuntur.errors import KunturError
from tests.cli.shell import Shell


@pytest.fixture
def run(pool, capsys):
    return lambda line: userprio.main(line.split()) or capsys.readouterr().out


def test_a_submitter_is_shown_as_htcondor_shows_them_and_can_be_changed(run, capsys):
    shell = Shell(capsys)
    shell.submit("executable = /bin/sleep", "arguments = 600", "accounting_group_user = zoe", "queue 2")
    assert run("-setfactor zoe 10") == "The priority factor of zoe was set to 10.000000\n"
    run("-setprio zoe 30")
    _, *titles, rule, row, _, total = run("-all zoe").splitlines()
    assert titles[1].startswith("User Name ")
    assert titles[1].endswith(
        " Priority   Priority  Factor   In Use (wghted-hrs)    Start Time       Usage Time    "
        "Last Usage  Ceiling "
    )
    assert len(rule) == len(row) == len(total)
    assert [float(cell) for cell in row.split()[1:5]] == pytest.approx([300, 30, 10, 2], rel=0.01)
    assert run("-getreslist zoe").endswith("Number of Resources Used: 2\n")
    assert run("-constraint PriorityFactor==10 -af ResourcesUsed AccountingGroup") == "2 <none>\n"
    run("-setaccum zoe 360000")
    assert run("zoe -af WeightedAccumulatedUsage>=360000") == "true\n"
    run("-resetall")
    assert run("zoe -af WeightedAccumulatedUsage<3600 PriorityFactor") == "true 10.0\n"
    run("-delete zoe")
    assert "PriorityFactor = 1000.0\n" in run("zoe -long")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-setfactor zoe 0", "1 or more"),
        ("-setprio zoe nan", "cannot be 'nan'"),
        ("-setfactor zoe@elsewhere.example 5", "Write zoe"),
        ("-delete nobody-at-all", "no submitter"),
        ("-resetall -all", "by itself"),
        ("-activefrom 13 1 2026", "three numbers"),
        ("-setfloor zoe 1", "setfloor"),
    ],
)
def test_mistakes_are_named(run, line, words):
    with pytest.raises(KunturError, match=words):
        run(line)
