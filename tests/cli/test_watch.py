"""`kuntur watch` and `condor_watch_q`: their layout and conditions, and then real pools and terminals."""

import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from rich.cells import cell_len

from kuntur.cli import progress
from kuntur.cli.main import main
from kuntur.cli.watch.conditions import Condition, first_met
from kuntur.cli.watch.frames import Layout, frame, picture
from kuntur.cli.watch.sources import LogSource, Tracked
from kuntur.protocol.views import BatchRow, Causes, Counts
from kuntur.protocol.watching import Watched, WatchRow
from tests.support.pools import KUNTUR, script, write
from tests.support.terminal import Terminal

LIFECYCLE = Path(__file__).parents[1] / "joblog/reference/lifecycle.txt"
TRUE = "executable = /bin/true\n"


def batch(cluster=1, name="sweep", owner="ana", removed=None, nodes=None, **counts):
    row = BatchRow(cluster, name, owner, 0, Counts(**counts), nodes)
    tracked = Tracked(WatchRow(row, "/data/run/job.log", True, has_left=not row.counts.queued))
    tracked.update(tracked.row)
    tracked.removed = removed
    return tracked


def lines(batches, width=100, height=24, latest=None, **options):
    layout = Layout(**options)
    return [line.plain for line in frame(picture(batches, latest, layout), layout, width, height)]


def test_one_job_in_a_million_shows_in_the_bar():
    assert progress.plain_line(Counts(done=999_998, failed=1, running=1), 10) == (
        "[########!=]  99% 999,999/1,000,000 done  1 running, 1 failed"
    )


def test_every_size_of_terminal_is_kept_to_and_shows_the_totals():
    batches = [
        batch(n, "模拟\x1b[2J\n" * n, f"user{n % 2}", done=10**6, failed=1, held=2) for n in range(1, 30)
    ]
    latest = Watched([], Causes([], 5, False), 3, "job 1.0 asks for \x07too much " * 20, 30)
    for width, height in [(1, 1), (8, 3), (20, 6), (33, 8), (50, 12), (80, 24), (300, 100)]:
        drawn = lines(batches, width, height, latest)
        assert len(drawn) <= height
        assert all(cell_len(line) <= width and line.isprintable() for line in drawn)
        assert height < 6 or any(line.startswith("Total: 29,") for line in drawn)
    assert "… and " in "".join(lines(batches, 80, 24, latest))
    assert sum("] " in line for line in lines(batches[:3], 50, 10, latest)) == 3
    assert lines(batches, 40)[0].split() == ["BATCH", "DONE"]


def test_rows_are_grouped_and_those_that_have_left_go_last_or_away():
    def labels(**options):
        return [line.split("[")[0].strip() for line in lines(batches, **options)[1:] if "] " in line]

    batches = [batch(1, "old", done=1), batch(2, idle=1), batch(3, running=1, nodes=Counts(done=4, idle=5))]
    assert labels() == ["2 sweep", "3 sweep (nodes)", "1 old"]
    assert labels(group_by="batch", decay=-1) == ["sweep"]
    assert labels(group_by="log", abbreviate=True) == ["/d/r/job.log"]
    assert lines(batches, table=False, total_bar=False) == ["Total: 11 jobs; 5 done, 6 idle"]


@pytest.mark.parametrize(
    ("batches", "met"),
    [
        ([batch(done=1, failed=1, removed=0)], "all,done any,done none,active none,idle none,held"),
        ([batch(done=1, failed=1, removed=1)], "any,done none,active none,idle none,held"),
        ([batch(failed=1, removed=1)], "none,done none,active none,idle none,held"),
        ([batch(held=1), batch(2, running=1)], "none,done all,active any,active none,idle any,held"),
        ([batch(running=1, nodes=Counts(done=3))], "any,done any,active none,idle none,held"),
        ([batch(idle=2)], "none,done all,active any,active all,idle any,idle none,held"),
    ],
)
def test_exit_conditions(batches, met):
    every = [f"{g},{state}" for state in ("done", "active", "idle", "held") for g in ("all", "any", "none")]
    assert [text for text in every if first_met([Condition.parse(text)], batches)] == met.split()


@pytest.mark.parametrize(
    "line",
    [
        "watch 12.3",
        "watch -interval 0",
        "watch_q -exit all,finished",
        "watch_q -exit all,done,256",
        "watch_q -groupby owner",
        "watch_q -clusters 1 -larger-than 2",
        "watch_q -exited-row-decay soon",
        "watch_q -files no-such.log",
    ],
)
def test_a_mistake_shows_without_a_pool(line, capsys):
    assert main(line.split()) == 1
    assert "No pool" not in capsys.readouterr().err


def test_a_log_that_htcondor_wrote_needs_no_pool(capsys):
    (logs := LogSource([LIFECYCLE])).look()
    counts = [each.counts for each in logs.tracked.values()]
    submitted = sum(line.startswith("000 ") for line in LIFECYCLE.read_text().splitlines())
    assert sum(each.total for each in counts) == submitted
    assert main(["watch_q", "-files", str(LIFECYCLE), "-exit", "any,done,7"]) == 7
    assert '...\nExiting with code 7 because of condition "any done" at ' in capsys.readouterr().out


def test_a_script_can_tell_that_it_was_killed():
    argv = [*KUNTUR, "watch_q", "-files", LIFECYCLE]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as watching:
        watching.stdout.readline()
        watching.terminate()
        assert watching.wait() == -signal.SIGTERM


def test_a_script_gets_plain_lines_and_htcondors_conditions(pool, capsys):
    def run(*argv):
        return main(list(map(str, argv))), capsys.readouterr().out

    assert run("watch") == (0, "No such job is in the queue. `kuntur watch -follow` waits for some.\n")
    assert run("watch_q", "-exit", "any,held,3") == (0, "")
    assert run("watch", 99999)[0] == 1
    cluster = pool.submit("executable = /bin/sh\narguments = \"-c 'exit $(Process)'\"\nqueue 2")
    status, out = run("watch", cluster, "-interval", 0.05)
    assert (status, out.splitlines()[-1]) == (
        0,
        f"{cluster} sh  [{'#' * 15}{'!' * 15}] 100% 2/2 done  1 failed",
    )
    assert run("watch_q", "-clusters", cluster, "-exit", "any,held,3", "-exit", "all,done,4")[0] == 4

    big = pool.submit(TRUE + "hold = true\nbatch_name = big\nlog =\nqueue 1000000")
    status, out = run("watch_q", "-batches", "big", "-exit", "all,held,5")
    assert (status, "1,000,000 jobs are held" in out) == (5, True)
    pool.run("rm", big)
    assert run("watch_q", "-clusters", big, "-exit", "any,done,1", "-exit", "none,active,2")[0] == 2


@pytest.mark.lab
def test_on_a_terminal_through_a_resize_a_restart_and_a_dag(own_pool):
    pool = own_pool
    script("wait.sh", f'[ "$1" = 0 ] || until [ -e {Path.cwd()}/go ]; do sleep 0.05; done')
    waiter = "executable = wait.sh\narguments = $(Process)\n"
    pool.submit(waiter + 'My.JobBatchName = "a\x1b[31mb"\nqueue 2')
    pool.submit(TRUE + "request_cpus = 999\nlog =\nqueue 1000000")
    with Terminal([*KUNTUR, "watch", "-interval", 0.1], columns=120, env=pool.env) as terminal:
        terminal.wait_for(lambda text: re.search(r"\n1 a\\x1b\[31mb +\[#+=+\] .* in \d+ ", text))
        terminal.wait_for("1,000,000 jobs cannot run here")
        assert not terminal.echoes

        terminal.resize(40, 12)
        terminal.wait_for(lambda text: "DONE" in text and "IDLE" not in text)
        terminal.resize(120, 24)
        pool.process("scheduler").kill()
        write("node.sub", "executable = wait.sh\narguments = $(n)\nqueue\n")
        write("two.dag", 'JOB a node.sub\nVARS a n="0"\nJOB b node.sub\nVARS b n="1"\nPARENT a CHILD b\n')
        pool.run("submit_dag", "two.dag")
        pool.run("rm", 2)
        terminal.wait_for(lambda text: re.search(r"\(nodes\) +\[#+=+\]", text) and text.count("] ") == 3)

        Path("go").touch()
        assert terminal.exit_status() == 0
        assert "Total: 1,000,004 jobs; 4 done, 1,000,000 failed" in terminal.text()
        assert terminal.echoes


@pytest.mark.lab
def test_the_keys_work_with_a_stopped_scheduler_and_the_terminal_is_always_put_back(pool):
    def is_put_back():
        terminal.text()
        return terminal.written.rindex(b"\x1b[?1049l") > terminal.written.rindex(b"\x1b[?1049h")

    pool.submit(TRUE + "hold = true\nqueue")
    scheduler, kuntur = pool.process("scheduler"), shlex.join(KUNTUR)
    with Terminal(["bash", "--norc"], env={"HISTFILE": "/dev/null"}) as terminal:
        terminal.type(f'{kuntur} watch_q; echo "status $?."\n')
        terminal.wait_for("Press any key to exit")
        terminal.type("\x03")
        terminal.wait_for("status 0.")
        assert is_put_back()

        terminal.type(f"{kuntur} watch\n")
        terminal.wait_for("Press q")
        terminal.type("\x1a")
        terminal.wait_for("Stopped")
        assert is_put_back()
        scheduler.suspend()
        try:
            terminal.type('fg; echo "then $?."\n')
            terminal.wait_for("The scheduler has not answered for")
            terminal.type("q")
            terminal.wait_for("then 0.")
        finally:
            scheduler.resume()
        assert is_put_back()
