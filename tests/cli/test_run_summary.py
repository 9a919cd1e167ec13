import pytest

from kuntur.cli import run_summary
from kuntur.cli.records import job_records
from kuntur.cli.run_display import Counts, PlainDisplay
from kuntur.protocol.jobs import JobRows


@pytest.fixture
def summary(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def summary(total, *answer, unmatched=""):
        answer = [
            JobRows(4, ranges, {"Iwd": f'"{tmp_path}"', **ad}, columns) for ranges, ad, columns in answer
        ]
        troubles = run_summary.classify(job_records(answer))
        return "".join(run_summary.summary(troubles, "4", total, 3.14, unmatched))

    return summary


def test_success(summary):
    assert summary(1200) == "All 1,200 jobs succeeded in 3.1 s.\n"


def test_each_of_a_few_jobs_is_named_with_its_cause_and_stderr(summary, tmp_path):
    (tmp_path / "3.err").write_bytes(b"x" * 10**5 + b"\nValueError: \x1b[2Jbad\xff\n\n")
    (tmp_path / "7 b.err").touch()
    assert summary(
        12,
        ([(3, 4), (7, 8)], {"JobStatus": "4", "ExitCode": "1"}, {"Err": ['"3.err"', '"7 b.err"']}),
        ([(8, 9)], {"JobStatus": "4", "ExitBySignal": "true", "ExitSignal": "11", "Err": '"/dev/null"'}, {}),
        ([(9, 10)], {"JobStatus": "5", "HoldReasonCode": "13", "HoldReason": '"No x"', "Err": '"9.err"'}, {}),
    ).splitlines() == [
        "8 of 12 jobs succeeded in 3.1 s; 3 failed, 1 held.",
        "",
        "2 jobs exited with code 1:",
        "  4.3  stderr: 3.err",
        "       | ValueError: \\x1b[2Jbad\ufffd",
        "  4.7  stderr: '7 b.err' (empty)",
        "",
        "1 job is held (code 13):",
        "  4.9  No x",
        "       stderr: 9.err (not written)",
        "  After mending the cause: kuntur release 4",
        "  To give up: kuntur rm 4",
        "",
        "1 job died of signal 11 (SIGSEGV):",
        "  4.8  stderr was not kept: add `error = FILE` to the submit file",
    ]


def test_thousands_of_failures_fit_on_a_screen_or_two(summary):
    codes = {"ExitCode": [str(1 + proc % 200) for proc in range(5000)]}
    text = summary(
        10**15,
        ([(0, 5000)], {"JobStatus": "4"}, codes),
        ([(5000, 10**15)], {"JobStatus": "1"}, {}),
        unmatched="RequestMemory is too large",
    )
    assert len(text.splitlines()) < 60
    assert "  4.5000 4.5001 4.5002\n" in text
    assert "  No machine matches: RequestMemory is too large\n" in text
    assert "  and 22 more: kuntur history 4 -constraint 'ExitCode == 1' -af:j Err\n" in text
    assert "Other causes stopped 4,825 jobs." in text


def test_plain_progress_is_a_few_lines(capsys):
    display = PlainDisplay(1000)
    for done in range(1001):
        running = min(2, 1000 - done)
        display.update(Counts(done, running=running, idle=1000 - done - running))
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 6
    assert lines[1] == "[######=-----------------------]  20% 200/1,000 done  2 running, 798 idle"
    assert lines[-1] == "[##############################] 100% 1,000/1,000 done"
