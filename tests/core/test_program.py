import signal

import pytest

from kuntur.classad.engine import TextScope, value_text
from kuntur.core.program import Place, kill_signal, plan_program, vacate_seconds
from kuntur.protocol.link import Fate, Start
from kuntur.protocol.resources import Resources


def scope(**attributes):
    return TextScope({name: value_text(value) for name, value in attributes.items()})


def program(ticket=None, **attributes):
    order = Start(1, "owner", 2, Resources(3, 128, 1024), {}, ticket, 60.0, 0.0)
    return plan_program(
        order, scope(Iwd="/iwd", Cmd="/bin/work", **attributes), Place(b"/box", b"/home", None)
    )


def places(found):
    return found.path, found.directory, found.stdin, found.stdout, found.stderr


def test_files_are_in_place_or_in_the_sandbox():
    streams = {"In": "a/in", "Out": "out"}
    assert places(program(**streams)) == (b"/bin/work", b"/iwd", b"/iwd/a/in", b"/iwd/out", b"/dev/null")
    assert places(program("ticket", **streams)) == (
        b"/box/work",
        b"/box",
        b"/box/in",
        b"/box/_condor_stdout",
        b"/dev/null",
    )


def test_only_a_program_that_could_have_been_transferred_may_be_copied():
    assert program(ShouldTransferFiles="IF_NEEDED").spare_path == b"/box/work"
    assert program(ShouldTransferFiles="IF_NEEDED", TransferExecutable=False).spare_path is None
    assert program(ShouldTransferFiles="NO").spare_path is None


def test_both_syntaxes_of_arguments():
    assert program(Arguments="a 'b c' ''").arguments == [b"/bin/work", b"a", b"b c", b""]
    assert program(Args="a 'b c'").arguments == [b"/bin/work", b"a", b"'b", b"c'"]


def test_only_a_scheduler_job_is_told_its_id():
    found = [program(JobUniverse=number, ClusterId=12, ProcId=3).environment for number in (7, 12, 5)]
    assert [each.get(b"CONDOR_ID") for each in found] == [b"12.3", None, None]


def test_the_job_may_choose_its_home_and_threads_but_not_its_scratch():
    given = "HOME=/mine OMP_NUM_THREADS=9 _CONDOR_SCRATCH_DIR=/stale TMPDIR=/stale"
    found = program(Environment=given).environment
    assert (found[b"HOME"], found[b"OMP_NUM_THREADS"], found[b"MKL_NUM_THREADS"]) == (b"/mine", b"9", b"3")
    assert found[b"_CONDOR_SCRATCH_DIR"] == found[b"TMPDIR"] == b"/box"


@pytest.mark.parametrize(
    ("attributes", "terms"),
    [
        ({}, (signal.SIGTERM, 600)),
        ({"KillSig": "SIGUSR1", "JobMaxVacateTime": 5}, (signal.SIGUSR1, 5)),
        ({"KillSig": "int", "JobMaxVacateTime": 9999}, (signal.SIGINT, 600)),
        ({"KillSig": 3, "JobMaxVacateTime": 0}, (signal.SIGQUIT, 0)),
        ({"KillSig": "12", "KillSigTimeout": 7}, (12, 7)),
        ({"KillSig": 999, "KillSigTimeout": 7, "JobMaxVacateTime": 0}, (signal.SIGTERM, 0)),
    ],
)
def test_vacate_terms(attributes, terms):
    job = scope(**attributes)
    assert (kill_signal(job, Fate.VACATED), vacate_seconds(job, 600)) == terms


def test_the_signal_follows_the_fate():
    job = scope(KillSig="SIGUSR1", RemoveKillSig="SIGINT")
    assert [kill_signal(job, fate) for fate in Fate] == [
        signal.SIGUSR1,
        signal.SIGUSR1,
        signal.SIGINT,
        signal.SIGUSR1,
    ]
    assert kill_signal(scope(HoldKillSig="SIGHUP"), Fate.HELD) == signal.SIGHUP


def test_spare_retirement_time_lengthens_the_grace():
    assert vacate_seconds(scope(JobMaxVacateTime=900), 600, retirement_left=700) == 700
    assert vacate_seconds(scope(), 600, retirement_left=700) == 600
