"""Rendered events against logs that HTCondor wrote, and against HTCondor's own reader."""

import re
import time
from datetime import UTC, datetime
from pathlib import Path

import htcondor2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kuntur.joblog.render import TEXT_LENGTH_MAX, render
from kuntur.protocol import joblog as log
from kuntur.protocol.joblog import CpuTime, Entry, Exit, Resource, RunReport

REFERENCE = b"".join(path.read_bytes() for path in (Path(__file__).parent / "reference").glob("*.txt"))
SLOT = "slot1_1@a.example"
REQUEUE = "The job attribute OnExitRemove expression '{}' evaluated to FALSE"


def address(socket):
    return f"<192.0.2.1:9618?addrs=192.0.2.1-9618&alias=a.example&noUDP&sock={socket}>"


def at(clock):
    return int(datetime.fromisoformat(f"2026-12-25T{clock}").replace(tzinfo=UTC).timestamp())


def report(received, cpus, disk, memory, executing, busy, sent=0):
    rows = [("Cpus", *cpus), ("Disk", *disk), ("GPUs", None, None, 0), ("Memory", *memory)]
    return RunReport(CpuTime(), sent, received, [Resource(*row) for row in rows], executing, busy)


def text_of(event, cluster=7, proc=3, clock="10:25:20"):
    return b"".join(render(Entry(cluster, proc, 1, at(clock), 0, event)))


STARTD = address("startd_14_7ed2")
NO_INPUT = "Failed to open '/home/user/work/gone' as standard input: No such file or directory (errno 2)"
SIGKILL = Exit(9, by_signal=True)
REFERENCE_EVENTS = [
    (1, "10:25:20", log.JobSubmitted(address("schedd_14_7ed2"))),
    (5, "10:25:42", log.JobSubmitted(address("schedd_14_7ed2"), log_notes="DAG Node: A")),
    (1, "10:25:21", log.FileTransfer(False, False, address("slot1_1_20_d77a_1"))),
    (1, "10:25:21", log.FileTransfer(output=False, finished=True)),
    (1, "10:26:06", log.FileTransfer(output=True, finished=False)),
    (1, "10:26:06", log.FileTransfer(output=True, finished=True)),
    (
        1,
        "10:25:22",
        log.JobExecuting(
            STARTD,
            SLOT,
            "/var/lib/condor/execute/dir_121",
            {"Memory": 256, "Cpus": 1, "GPUs": 0, "Disk": 11264},
        ),
    ),
    (1, "10:25:30", log.ImageSizeUpdated(5268, 5, 4548)),
    (1, "10:25:31", log.JobEvicted(report(89, (0, 1, 1), (14, 10240, 11264), (5, 256, 256), 8, 9))),
    (
        2,
        "10:25:41",
        log.JobEvicted(
            report(23, (None, 1, 1), (1, 1, 2048), (None, 1, 128), None, 1),
            f"Error from {SLOT}: Failed to execute '/var/lib/condor/execute/dir_205/bad.sh': "
            "invalid interpreter (/no/such/interpreter) specified on first line of script "
            "(errno=2: 'No such file or directory')",
        ),
    ),
    (
        8,
        "10:26:06",
        log.JobEvicted(
            report(0, (None, 1, 1), (1, 1, 2048), (5, 5, 128), 0, 0),
            REQUEUE.format("NumJobCompletions > JobMaxRetries || ExitCode =?= 0"),
            SIGKILL,
        ),
    ),
    (
        1,
        "10:26:06",
        log.JobTerminated(
            Exit(0),
            report(89, (0.0016, 1, 1), (16, 10240, 11264), (4, 512, 512), 29, 30, sent=3),
            *(CpuTime(), 3, 267, at("10:26:06")),
        ),
    ),
    (
        8,
        "10:26:07",
        log.JobTerminated(
            SIGKILL, report(0, (None, 1, 1), (1, 1, 2048), (5, 5, 128), 0, 0), CpuTime(), 0, 0, at("10:26:07")
        ),
    ),
    (3, "10:26:06", log.JobAborted("via condor_rm (by user user)")),
    (1, "10:25:34", log.JobHeld("via condor_hold (by user user)", 1, 0)),
    (1, "10:25:35", log.JobReleased("via condor_release (by user user)")),
    (3, "10:25:42", log.RemoteError(SLOT, NO_INPUT, 8, 2)),
    (
        1,
        "10:25:35",
        log.JobDisconnected("Socket between submit and execute hosts closed unexpectedly", SLOT, STARTD),
    ),
    (1, "10:25:35", log.ReconnectFailed("Job not found at execution machine", SLOT)),
]


@pytest.mark.parametrize(("cluster", "clock", "event"), REFERENCE_EVENTS, ids=lambda v: type(v).__name__)
def test_an_event_is_byte_for_byte_what_htcondor_wrote(cluster, clock, event):
    text = text_of(event, cluster, 0, clock)
    assert text.endswith(b"\n...\n")
    assert text in REFERENCE


BUSY = RunReport(
    CpuTime(93784.9, 61.0),
    12,
    34,
    [
        Resource("Cpus", 3.25, 4, 4),
        Resource("Disk", 123456789012, 223456789012, 323456789012),
        Resource("Memory", 900, 1024, 2048),
    ],
    70,
    75,
)
USAGE = {
    "RunRemoteUsage": "Usr 1 02:03:04, Sys 0 00:01:01",
    "SentBytes": 12,
    "ReceivedBytes": 34,
}
TABLE = {
    "CpusUsage": 3.25,
    "DiskUsage": 123456789012,
    "RequestDisk": 223456789012,
    "Disk": 323456789012,
    "MemoryUsage": 900,
    "RequestMemory": 1024,
    "TimeExecuteUsage": 70,
}
HOST = "<10.0.0.1:9618>"
READ_BY_HTCONDOR = [
    (
        log.JobSubmitted(HOST, "first", "second"),
        "SUBMIT",
        {"SubmitHost": HOST, "LogNotes": "first", "UserNotes": "second"},
    ),
    (
        log.JobExecuting(HOST, SLOT, '/tmp/a "b"', {"Cpus": 2}),
        "EXECUTE",
        {"ExecuteHost": HOST, "SlotName": SLOT},
    ),
    (log.JobEvicted(BUSY), "JOB_EVICTED", {**USAGE, "TerminatedAndRequeued": False}),
    (log.JobEvicted(BUSY, "The lease ran out"), "JOB_EVICTED", USAGE),
    (
        log.JobEvicted(BUSY, "Retrying", Exit(3)),
        "JOB_EVICTED",
        {**USAGE, "TerminatedAndRequeued": True, "ReturnValue": 3, "Reason": "Retrying"},
    ),
    (
        log.JobTerminated(Exit(7), BUSY, CpuTime(100000.0, 0.0), 56, 78, at("10:25:20")),
        "JOB_TERMINATED",
        {
            **USAGE,
            **TABLE,
            "TerminatedNormally": True,
            "ReturnValue": 7,
            "TotalRemoteUsage": "Usr 1 03:46:40, Sys 0 00:00:00",
            "TotalSentBytes": 56,
            "TotalReceivedBytes": 78,
        },
    ),
    (
        log.JobTerminated(Exit(11, True, True), BUSY, CpuTime(), 0, 0, 0),
        "JOB_TERMINATED",
        {"TerminatedNormally": False, "TerminatedBySignal": 11, "CoreFile": "core"},
    ),
    (log.ImageSizeUpdated(1, 2, 3), "IMAGE_SIZE", {"Size": 1, "MemoryUsage": 2, "ResidentSetSize": 3}),
    (log.JobAborted("no\n...\nlonger"), "JOB_ABORTED", {"Reason": "no ... longer"}),
    (log.JobAborted(""), "JOB_ABORTED", {}),
    (
        log.JobHeld("año", 12, 2),
        "JOB_HELD",
        {"HoldReason": "año", "HoldReasonCode": 12, "HoldReasonSubCode": 2},
    ),
    (log.JobHeld("", 1, 0), "JOB_HELD", {"HoldReasonCode": 1}),
    (log.JobReleased("mended"), "JOB_RELEASED", {"Reason": "mended"}),
    (
        log.RemoteError(SLOT, "no input", 8, 2),
        "REMOTE_ERROR",
        {"ExecuteHost": SLOT, "ErrorMsg": "no input", "HoldReasonCode": 8, "HoldReasonSubCode": 2},
    ),
    (
        log.JobDisconnected("silence", SLOT, HOST),
        "JOB_DISCONNECTED",
        {"DisconnectReason": "silence", "StartdName": SLOT, "StartdAddr": HOST},
    ),
    (
        log.JobReconnected(SLOT, HOST),
        "JOB_RECONNECTED",
        {"StartdName": SLOT, "StartdAddr": HOST, "StarterAddr": HOST},
    ),
    (
        log.ReconnectFailed("rebooted", SLOT),
        "JOB_RECONNECT_FAILED",
        {"Reason": "rebooted", "StartdName": SLOT},
    ),
    (log.FileTransfer(False, False, HOST), "FILE_TRANSFER", {"Type": 2, "Host": HOST}),
    (log.FileTransfer(True, True), "FILE_TRANSFER", {"Type": 6}),
    (log.RemoteError(SLOT, "late", 0, 0, is_warning=True), "REMOTE_ERROR", {"CriticalError": 0}),
    (log.Remark("half\n...\nway"), "GENERIC", {"Info": "half ... way"}),
    (log.Remark("..."), "GENERIC", {"Info": '"..."'}),
    (log.Remark(" ... "), "GENERIC", {}),
    (log.Remark("...and so on"), "GENERIC", {"Info": "...and so on"}),
    (log.Remark(""), "GENERIC", {}),
    (log.Remark("x" * 1000), "GENERIC", {}),
    (log.JobSuspended(), "JOB_SUSPENDED", {"NumberOfPIDs": 1}),
    (log.JobUnsuspended(), "JOB_UNSUSPENDED", {}),
    (log.AttributeChanged("JobPrio", "0", "5"), "ATTRIBUTE_UPDATE", {"Attribute": "JobPrio", "Value": "5"}),
    (
        log.NodeExecuting(2, log.JobExecuting(HOST, SLOT, "/tmp/a", {"Cpus": 2})),
        "NODE_EXECUTE",
        {"Node": 2, "ExecuteHost": HOST, "SlotName": SLOT},
    ),
    (
        log.NodeTerminated(2, Exit(7), CpuTime(), 5, 6),
        "NODE_TERMINATED",
        {"Node": 2, "ReturnValue": 7, "SentBytes": 5, "TotalReceivedBytes": 6},
    ),
]


@pytest.mark.parametrize(
    ("event", "kind", "fields"), READ_BY_HTCONDOR, ids=[row[1] for row in READ_BY_HTCONDOR]
)
def test_htcondor_reads_the_event_and_the_one_after_it(tmp_path, event, kind, fields):
    path = tmp_path / "job.log"
    path.write_bytes(text_of(event) + text_of(log.JobReleased("next")))

    first, second = htcondor2.JobEventLog(str(path)).events(stop_after=0)

    assert (first.type, first.cluster, first.proc) == (getattr(htcondor2.JobEventType, kind), 7, 3)
    assert first["EventTime"] == "2026-12-25T10:25:20"
    assert {name: first.get(name) for name in fields} == fields
    assert second["Reason"] == "next"


def test_htcondor_is_shown_every_kind_of_event():
    assert {type(event) for event, _, _ in READ_BY_HTCONDOR} == set(log.AnyEvent.__args__)


@pytest.mark.parametrize(("first", "count"), [(0, 2100), (998, 4), (123456, 1), (5, 0)])
def test_each_job_of_an_entry_gets_its_own_event(first, count):
    events = render(Entry(1234, first, count, 0, 0, log.JobReleased("100%d")))
    assert list(events) == [
        b"013 (1234.%03d.000) 1970-01-01 00:00:00 Job was released.\n\t100%%d\n...\n" % proc
        for proc in range(first, first + count)
    ]


def test_the_time_follows_the_entry_and_not_this_machine(monkeypatch):
    ended = at("01:02:03")
    entry = Entry(1, 0, 1, ended, -5 * 3600, log.JobTerminated(Exit(0), BUSY, CpuTime(), 0, 0, ended))
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XYZ-9")
        time.tzset()
        (text,) = render(entry)
    time.tzset()
    assert text.startswith(b"005 (001.000.000) 2026-12-24 20:02:03 ")
    assert b" at 2026-12-25T01:02:03Z " in text


HOSTILE = st.lists(
    st.sampled_from(["\n", "\r", "...", "\x00", "\x85", "\u2028", "\udcff", "%s", "005 (001.000.000) "])
    | st.text(max_size=4)
).map("".join)


@given(HOSTILE)
def test_no_text_breaks_out_of_its_line(text):
    named = RunReport(CpuTime(), 0, 0, [Resource(text, 1, 1, 1)], 0, 0)
    for event in [
        log.JobSubmitted(text, text, text),
        log.JobExecuting(text, text, text, {text: 1}),
        log.JobEvicted(named, text),
        log.JobAborted(text),
        log.JobHeld(text, 1, 0),
        log.JobReleased(text),
        log.RemoteError(text, text, 1, 1),
        log.JobDisconnected(text, text, text),
        log.JobReconnected(text, text),
        log.ReconnectFailed(text, text),
        log.FileTransfer(False, False, text),
    ]:
        header, *body, closing = text_of(event).decode().splitlines()
        assert re.match(r"\d{3} \(007\.003\.000\) ", header)
        assert all(line.startswith(("\t", "    ")) for line in body)
        assert closing == "..."


def test_a_long_reason_is_cut():
    assert text_of(log.JobAborted("x" * 10**6)).count(b"x") == TEXT_LENGTH_MAX
