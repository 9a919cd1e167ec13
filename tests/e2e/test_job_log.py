"""The logs of real jobs, as HTCondor's own reader sees them."""

import os
from pathlib import Path

import htcondor2

from tests.support.pools import script, until, write


def events(path="job.log"):
    """Reads a copy, since the log may grow between HTCondor's reading and ours."""
    text = Path(path).read_text()
    with htcondor2.JobEventLog(str(write("snapshot.log", text).resolve())) as log:
        found = list(log.events(0))
    assert len(found) == text.count("\n...\n")
    return [event for event in found if event.type != htcondor2.JobEventType.IMAGE_SIZE]


def story(proc):
    return [event for event in events() if event.proc == proc]


def kinds(found):
    return [int(event.type) for event in found]


def test_exits_transfers_and_failures(pool):
    script("work.sh", 'printf 12345; eval "$*"')
    cluster = pool.submit(
        """executable = work.sh
        output = out.$(Process)
        arguments = exit 7
        queue
        should_transfer_files = YES
        arguments = kill -9 $(DOLLAR)$(DOLLAR)
        queue
        should_transfer_files = NO
        input = nö such file
        queue"""
    )
    pool.settle(cluster)
    exited, killed, unstarted = map(story, range(3))
    assert {event.cluster for event in events()} == {cluster}
    assert kinds(exited) == [0, 1, 5]
    assert (exited[-1]["TerminatedNormally"], exited[-1]["ReturnValue"]) == (True, 7)
    assert kinds(killed) == [0, 40, 40, 1, 40, 40, 5]
    assert (killed[-1]["TerminatedBySignal"], killed[-1]["SentBytes"]) == (9, 5)
    assert killed[-1]["ReceivedBytes"] == os.path.getsize("work.sh")
    assert kinds(unstarted) == [0, 21, 4, 12]
    assert unstarted[-1]["HoldReasonCode"] == 8 and "nö such file" in unstarted[-1]["HoldReason"]


def test_hold_release_and_removal_of_a_running_job(pool):
    cluster = pool.submit("executable = /bin/sleep\narguments = 600\nqueue")
    for command, count in (("hold", 2), ("release", 4), ("rm", 6)):
        until(lambda count=count: len(events()) == count, f"the time for {command}")
        pool.run(command, cluster)
    until(lambda: len(events()) == 8, "the removal")
    assert kinds(events()) == [0, 1, 4, 12, 13, 1, 4, 9]


def test_a_log_that_cannot_be_written_delays_no_job_and_catches_up(pool):
    os.mkdir("logs")
    script("work.sh", "until [ -e go ]; do sleep 0.02; done")
    cluster = pool.submit("executable = work.sh\nlog = logs/job.log\nqueue")
    until(lambda: len(events("logs/job.log")) == 2, "the start")
    os.rename("logs", "away")
    write("go")
    assert [ad["JobStatus"] for ad in pool.settle(cluster)] == [4]

    os.rename("away", "logs")
    until(lambda: len(events("logs/job.log")) > 2, "the log to catch up")
    assert kinds(events("logs/job.log")) == [0, 1, 5]
