"""`kuntur submit`, against a stand-in for the pool that records what it is sent."""

import io
from types import SimpleNamespace

import pytest

from kuntur.cli.main import main
from kuntur.client.submit import submit_file


class RecordingSubmission:
    def __init__(self):
        self.reserved = 0
        self.committed = []
        self.warnings = []

    def next_cluster(self):
        self.reserved += 1
        return 40 + self.reserved

    def commit(self, clusters, saw_hang):
        self.committed += clusters
        return self.warnings

    def values(self, attribute):
        return [ad.get(attribute) for cluster in self.committed for ad in cluster.ads()]


@pytest.fixture
def submission(tmp_path, monkeypatch):
    recording = RecordingSubmission()
    monkeypatch.setattr("kuntur.cli.submit._open", lambda arguments: recording)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "two.sub").write_text("executable = /bin/echo\narguments = $(word:w)$(Process)\nqueue 2\n")
    (tmp_path / "none.sub").write_text("executable = /bin/echo\n")
    return recording


@pytest.fixture
def submit(submission, capsys, monkeypatch):
    def submit(*argv, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        status = main(["submit", *argv])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return submit


@pytest.mark.parametrize(
    ("argv", "out"),
    [
        (["two.sub"], "Submitting job(s)..\n2 job(s) submitted to cluster 41.\n"),
        (["--terse", "two.sub"], "41.0 - 41.1\n"),
        (["-ter", "two.sub", "-file", "two.sub"], "41.0 - 41.1\n42.0 - 42.1\n"),
        (
            ["none.sub", "-q", "5000"],
            f"Submitting job(s){'.' * 1000}\n5000 job(s) submitted to cluster 41.\n",
        ),
        (["-dry", "ads", "two.sub"], "Dry-Run job(s)..\n2 job(s) dry-run to cluster 1.\n"),
    ],
)
def test_standard_output(submit, argv, out):
    assert vars(submit(*argv)) == {"status": 0, "out": out, "err": ""}


def test_standard_input(submit):
    description = "executable = /bin/echo\nqueue\n"

    assert submit(stdin=description).out == "Submitting job(s).\n1 job(s) submitted to cluster 41.\n"
    assert submit("-", stdin=description).out.startswith('\n** Proc 42.0:\nArguments = ""\n')
    assert submit("-terse", "-", stdin=description).out == "43.0 - 43.0\n"


def test_the_command_line_adds_to_the_file(submit, submission):
    submit("word=x", "priority=1", "two.sub", "-a", "priority = 2", "-batch-name", 'a "b"')

    assert submission.values("Args") == ['"x0"', '"x1"']
    assert submission.values("JobPrio") == ["2", "2"]
    assert submission.values("JobBatchName") == [r'"a \"b\""'] * 2


@pytest.mark.parametrize(
    "argv",
    [
        ["executable=/bin/echo", "-queue", "arguments", "in", "a", "b"],
        ["none.sub", "-append", "queue arguments in a, b"],
        ["none.sub", "-queue", "arguments", "from", "-"],
    ],
)
def test_a_queue_statement_on_the_command_line(submit, submission, argv):
    submit(*argv, stdin="a\nb\n")
    assert submission.values("Args") == ['"a"', '"b"']


def test_a_dry_run_prints_the_first_ad_and_then_differences(submit, submission, tmp_path):
    out = submit("-dry-run", "-", "log=job.log", "word=a\\b", "two.sub").out

    assert out.startswith("Dry-Run job(s)\nClusterId=1\n")
    assert '\nArgs="a\\b0"\n' in out
    assert out.endswith(
        '\nProcId=0\nJobStatus=1\n.\nProcId=1\nJobStatus=1\nArgs="a\\b1"\n.\n2 job(s) dry-run to cluster 1.\n'
    )
    assert submission.reserved == 0
    assert not (tmp_path / "job.log").exists()


def test_a_dry_run_says_what_the_pool_would_not_act_on(submit):
    assert "does not act on stack_size" in submit("-dry-run", "-", "stack_size=1", "two.sub").err


def test_only_the_log_is_created(submit, tmp_path):
    (tmp_path / "0.log").write_text("earlier")

    submit("log=$(Process).log", "output=out", "two.sub")

    assert [(tmp_path / name).read_text() for name in ("0.log", "1.log")] == ["earlier", ""]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("argv", "complaint"),
    [
        (["absent.sub"], "absent.sub: cannot read"),
        (["two.sub", "none.sub"], "none.sub: there is no queue statement"),
        (["two.sub", "log=logs/job.log"], "cannot write"),
        (["two.sub", "-queue", "1"], "two.sub:3: -queue was given too"),
        (["two.sub", "-append", "hold true"], "<command line>:1: "),
        (["two.sub", "-maxjobs", "1"], "over the limit of 1 "),
        (["two.sub", "two.sub", "-single-cluster"], "second cluster"),
        (["two.sub", "-dump"], "does not support HTCondor's flag -dump"),
        (["-dry-run", "two.sub"], "followed by the file to write"),
    ],
)
def test_a_refusal_queues_nothing(submit, submission, argv, complaint):
    result = submit(*argv)

    assert result.status == 1
    assert complaint in result.err
    assert "submitted" not in result.out
    assert submission.committed == []


def test_warnings_go_to_standard_error_unless_turned_off(submit, submission):
    submission.warnings = ["No machine has that much."]
    suspect = ("two.sub", "-terse", "ouptut=x", "input=absent")

    assert [line[:8] for line in submit(*suspect).err.splitlines()] == ["WARNING:"] * 3
    assert submit(*suspect, "-unused", "-disable").err == "WARNING: No machine has that much.\n"


def test_the_pool_is_not_troubled_until_a_number_is_needed(submission, tmp_path):
    (tmp_path / "empty.sub").write_text("executable = /bin/echo\nqueue 0\n")
    opened = []

    def open_submission():
        opened.append(submission)
        return submission

    assert submit_file("empty.sub", open_submission, warn=print) == []
    assert opened == []
    clusters = submit_file("two.sub", open_submission, assignments=["word=$(Cluster)."], warn=print)
    assert (len(opened), submission.committed) == (1, clusters)
    assert submission.values("Args") == ['"41.0"', '"41.1"']
