"""The calls that Snakemake's plugin, Galaxy and Toil make, and the rest of `Schedd` and `Collector`."""

import time
from pathlib import Path

import pytest

import kuntur
import kuntur.htcondor as htcondor
from kuntur.classad import ClassAd, ExprTree
from kuntur.htcondor import JobAction, JobEventType
from tests.support.pools import until, write

pytestmark = pytest.mark.filterwarnings("error::kuntur.KunturWarning")

HELD = "executable = /bin/true\nhold = true\n"


def event_of(log, kind):
    return until(
        lambda: next((event for event in log.events(stop_after=0) if event.type == kind), None), kind
    )


def test_snakemake(pool):
    started = int(time.time())
    write("in.txt", "data")
    commands = {
        "executable": write("job.sh", "#!/bin/sh\ncp in.txt out.txt; exit $CODE", 0o755),
        "log": "all.log",
        "output": "rule-1_$(ClusterId).out",
        "request_cpus": "1",
        "request_disk": 200_000,
        "should_transfer_files": "YES",
        "when_to_transfer_output": "ON_EXIT",
        "transfer_input_files": "in.txt",
        "transfer_output_files": "out.txt",
        "transfer_output_remaps": '"out.txt = result.txt"',
        "environment": "CODE=3",
        "max_retries": 0,
        "batch_name": "rule-1",
        "+MyNumber": 5,
    }
    done = htcondor.Schedd().submit(htcondor.Submit(commands)).cluster()
    held = htcondor.Schedd().submit(htcondor.Submit(commands | {"hold": True})).cluster()
    log = htcondor.JobEventLog("all.log")
    event = event_of(log, JobEventType.JOB_TERMINATED)
    assert (event.cluster, event.get("ReturnValue", None), event.get("TerminatedNormally")) == (done, 3, True)
    assert Path("result.txt").read_text() == "data"

    schedd, constraint = htcondor.Schedd(), f"ClusterId == {done} || ClusterId == {held}"
    projection = ["ClusterId", "JobStatus", "ExitCode", "ExitBySignal", "ExitSignal", "HoldReason"]
    (ad,) = schedd.query(constraint=constraint, projection=projection)
    assert (ad.get("ClusterId"), ad.get("JobStatus"), ad.get("ExitCode")) == (held, 5, None)
    (ad,) = schedd.history(constraint=constraint, projection=projection, since=started, match=2)
    assert isinstance(ad, ClassAd) and (ad["JobStatus"], ad["ExitCode"], ad["ExitBySignal"]) == (4, 3, False)
    schedd.act(JobAction.Remove, [f"{held}.0"])
    assert event_of(log, JobEventType.JOB_ABORTED).cluster == held
    for since in (done, f"{done}.0", ExprTree("ExitCode == 3")):
        assert [ad["ClusterId"] for ad in schedd.history(since=since)] == [held]


def test_galaxy(pool):
    collector = htcondor.Collector(pool="localhost:9618")
    (location,) = collector.locateAll(htcondor.DaemonType.Schedd)
    assert collector.locate(htcondor.DaemonType.Schedd, location["Name"]) == location
    schedd = htcondor.Schedd(location)
    text = "executable = /bin/sleep\narguments = 600\ngetenv = true\nnotification = NEVER\nlog = job.log\n"
    cluster = schedd.submit(htcondor.Submit(f"{text}periodic_hold = true\nqueue\n")).cluster()
    log = htcondor.JobEventLog("job.log")
    event = event_of(log, JobEventType.JOB_HELD)
    assert (event.cluster, event.proc, event["HoldReasonCode"]) == (cluster, 0, 3)
    schedd.act(JobAction.Remove, f"ClusterId == {cluster}", reason="Galaxy job stop request")
    assert "Galaxy job stop request" in event_of(log, JobEventType.JOB_ABORTED)["Reason"]


def test_toil(pool):
    name = htcondor.Collector().locate(htcondor.DaemonTypes.Schedd)["Name"]
    schedd = htcondor.Schedd(htcondor.Collector("localhost").locate(htcondor.DaemonTypes.Schedd, name))
    schedd.xquery(limit=0)
    description = htcondor.Submit(
        {
            "executable": "/bin/sh",
            "transfer_executable": "False",
            "arguments": b'''"-c 'echo ""$A""; exit 2'"''',
            "environment": "\"A='b c'\"",
            "getenv": "True",
            "should_transfer_files": "Yes",
            "output": "toil_$(cluster).out",
            "request_memory": "102400.000KB",
            "request_disk": "2048.500KB",
            "leave_in_queue": "(JobStatus == 4)",
            "+IsToilJob": "True",
            "+ToilJobKilled": "False",
        }
    )
    with schedd.transaction() as txn:
        cluster = description.queue(txn)

    def ads(requirements):
        return schedd.xquery(requirements=requirements, projection=["ToilJobKilled", "ExitCode"])

    until(lambda: next(ads("(JobStatus == 4) && (IsToilJob)"), None), "the job")
    schedd.edit(f"(ClusterId == {cluster})", "ToilJobKilled", "True")
    ad = next(ads(f"(ClusterId == {cluster})"))
    assert (ad["ToilJobKilled"], ad["ExitCode"], Path(f"toil_{cluster}.out").read_text()) == (
        True,
        2,
        "b c\n",
    )
    schedd.act(htcondor.JobAction.Remove, f"ClusterId == {cluster}")
    with pytest.raises(ZeroDivisionError), schedd.transaction() as txn:
        description.queue(txn, 2)
        raise ZeroDivisionError
    assert schedd.query() == []


@pytest.mark.parametrize(
    ("text", "arguments", "expected"),
    [
        ("", {"count": 2}, ["0", "1"]),
        ("queue x in (a, b)", {}, ["0a", "1b"]),
        ("queue 3 x from (\na\nb\n)", {"count": 2}, ["0a", "1a", "2b", "3b"]),
        ("queue 3", {"itemdata": ["a, b"], "count": 2}, ["0a, b", "1a, b"]),
        ("queue 3", {"itemdata": None}, ["0"]),
        ("", {"itemdata": [{"x": "$(Process)", "item": "b"}, {"x": "c"}]}, ["00b", "1c"]),
        ("queue 3", {"queue": "x in a"}, ["0a"]),
        ("x = a\nqueue\nx = b\nqueue", {}, ["0a", "1b"]),
    ],
)
def test_counts_and_items(pool, text, arguments, expected):
    schedd = htcondor.Schedd()
    result = schedd.submit(htcondor.Submit(f"{HELD}arguments = $(Process)$(x)$(item)\n{text}"), **arguments)
    assert schedd.query(projection=["Args"], callback=lambda ad: ad["Args"]) == expected
    assert (result.num_procs(), result.clusterad()["Cmd"]) == (len(expected), "/bin/true")


def test_an_action_counts_each_fate(pool):
    schedd = htcondor.Schedd()
    cluster = schedd.submit(htcondor.Submit(executable="/bin/true", deferral_time=2**31 - 1), 2).cluster()
    assert schedd.act(JobAction.Hold, [])["TotalSuccess"] == 0
    schedd.act(JobAction.Hold, f"{cluster}.0", ("why", 7))
    totals = schedd.act(JobAction.Hold, [f"{cluster}.{proc}" for proc in range(3)])
    assert [totals[f"Total{fate}"] for fate in ("Success", "AlreadyDone", "NotFound")] == [1, 1, 1]
    assert schedd.edit(cluster, "Note", '"text"') == 2 and schedd.edit([], "Note", "1") == 0
    assert [(ad["HoldReasonSubCode"], ad["Note"]) for ad in schedd.query(limit=1)] == [(7, "text")]


def test_nothing_is_ignored(pool):
    schedd, collector = htcondor.Schedd(), htcondor.Collector()
    assert collector.query(htcondor.AdType.Startd, "PartitionableSlot", ["TotalCpus"]) == [
        ClassAd({"TotalCpus": 4.0})
    ]
    assert collector.query(htcondor.AdType.Schedd, "false") == []
    assert collector.locate(htcondor.DaemonType.Schedd, "another") is None
    for call in (
        lambda: htcondor.Collector("another").query(),
        lambda: htcondor.Schedd(ClassAd({"Name": "another"})),
        lambda: collector.query(htcondor.AdType.Master),
        lambda: collector.query(statistics="All"),
        lambda: schedd.query(opts=htcondor.QueryOpt.SummaryOnly),
        lambda: schedd.query("a = = b"),
        lambda: schedd.edit(1, "A", "1", htcondor.TransactionFlag.ShouldLog),
        lambda: schedd.submit(htcondor.Submit(executable="missing")),
    ):
        with pytest.raises(htcondor.HTCondorException):
            call()
    with pytest.raises(ValueError, match="after the first queue"):
        schedd.submit(htcondor.Submit(f"{HELD}queue\nqueue"), count=2)


def test_a_dag_takes_its_options(pool):
    write("a.sub", "shell = true\nqueue")
    write("a.dag", "JOB A a.sub")
    for options in ({"MaxJobs": -1}, {"valgrind": True}, {"force": "maybe"}):
        with pytest.raises(htcondor.HTCondorException):
            htcondor.Submit.from_dag("a.dag", options)
    options = {"force": True, "maxjobs": "3", "batch-name": "b", "AlwaysRunPost": True, "AddToEnv": "X=1"}
    description = htcondor.Submit.from_dag("a.dag", options)
    assert {"-MaxJobs", "3", "-AlwaysRunPost", "-Force"} <= set(description["arguments"].strip('"').split())
    assert description["batch_name"] == "b"
    assert "X=1" in description["environment"].strip('"').split()


@pytest.mark.lab
def test_a_dag_runs(pool):
    write("a.sub", "shell = echo $(JOB) > done\nqueue")
    description = htcondor.Submit.from_dag(write("a.dag", "JOB A a.sub"))
    (dag,) = kuntur.connect().wait(htcondor.Schedd().submit(description).cluster())
    assert dag.succeeded and Path("done").read_text() == "A\n"
