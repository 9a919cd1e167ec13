"""The API against real pools."""

import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kuntur
from kuntur import JobId, JobStatus, KunturError
from kuntur.api import describing, submitting
from kuntur.classad import ExprTree
from kuntur.language.submit.clusters import Options
from tests.access.people import account
from tests.support.pools import DEADLINE, LivePool, until, write

pytestmark = pytest.mark.filterwarnings("error::kuntur.KunturWarning")

AWKWARD = ["", " a,  b ", "it's", '"q" ""', "x\ny\r", "$(Process) $ENV(HOME)", "$$(Cpus) $", "a\\", "é # ;="]
HELD = {"executable": "/bin/true", "hold": True}


@pytest.fixture
def api(pool):
    return kuntur.connect()


def test_items_reach_the_job_as_they_were_given(api):
    items = [{"text": text} for text in [*AWKWARD, os.fsdecode(b"\xff")]]
    jobs = api.submit(
        executable="/bin/sh",
        arguments=["-c", 'printf "%s|%s|%s|%s" "$#" "$1" "$2" "$TEXT"', "sh", "$(text)", "<$(text)>"],
        environment={"TEXT": "$(text)"},
        output=Path("$(Process).out"),
        items=iter(items),
    )
    assert [job.succeeded for job in api.wait(jobs)] == [True] * len(items)
    for proc, item in enumerate(items):
        assert os.fsdecode(Path(f"{proc}.out").read_bytes()) == "2|{text}|<{text}>|{text}".format(**item)


def test_attributes_come_back_as_they_were_given(api):
    texts = [text for text in AWKWARD if "$$(" not in text]
    given = {
        "Count": -3,
        "Ratio": 0.1,
        "Yes": True,
        "List": [1, "$(x)", [2.5]],
        "Ad": {"a": 'b"'},
        "No": None,
    }
    computed = {"Text": "$(item)", "Sum": ExprTree("Count + ProcId")}
    jobs = api.submit(**HELD, items=texts, attributes=given | computed)
    assert list(api.query(jobs, attributes=[*given, "text", "Sum", "Missing"])) == [
        {"ClusterId": jobs.cluster, "ProcId": proc, **given, "text": text, "Sum": proc - 3, "Missing": None}
        for proc, text in enumerate(texts)
    ]
    whole = next(api.query(JobId(jobs.cluster, 2)))
    assert (whole["Text"], whole["Cmd"], whole["RequestDisk"] > 0) == (texts[2], "/bin/true", True)
    assert json.loads(json.dumps(whole)) == whole


def test_a_sweep_is_one_block_of_columns():
    commands = describing.commands({**HELD, "arguments": ["$(item)"], "output": "$(Process)"}, None)
    items = describing.items(2, (f"item {number}" for number in range(3000)))
    ((block,),) = (spec.blocks for spec in submitting.dry_run(Options(commands=commands, items=items), print))
    assert block.count == 6000
    assert {name: len(column.values) for name, column in block.columns.items()} == {
        "Arguments": 3000,
        "Out": 1,
    }


def test_keywords_override_a_file_and_its_conditions_see_them(api):
    text = "executable = /bin/true\nhold = true\npriority = 1\nif defined n\n+N = $(n)\nendif\nqueue $(n)\n"
    jobs = api.submit_file(write("a.sub", text), n=2, priority=7)
    assert [(ad["N"], ad["JobPrio"], ad["JobSubmitFile"]) for ad in api.query(jobs)] == [(2, 7, "a.sub")] * 2
    with pytest.raises(KunturError, match=r"<python>:7: .*count= or items="):
        api.submit(text, count=3)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"request_memory": "a lot"}, KunturError, "<python>: request_memory"),
        ({"items": [{"a": 1}, {"b": 2}]}, KunturError, "Item 1 has"),
        ({"items": [{"a b": 1}]}, KunturError, "cannot be the name"),
        ({"items": ["a\3b"]}, KunturError, "control character"),
        ({"items": "abc"}, TypeError, "not one str"),
        ({"items": [(1, 2)]}, TypeError, "cannot take a tuple"),
        ({"count": -1}, KunturError, "count cannot be -1"),
        ({"transfer_input_files": ["a,b"]}, KunturError, "has a comma"),
        ({"queue": 3}, TypeError, "count="),
        ({"requst_cpus": 2}, kuntur.KunturWarning, "If you meant request_cpus"),
    ],
)
def test_a_mistake_is_explained_and_queues_nothing(api, arguments, error, message):
    with pytest.raises(error, match=message):
        api.submit(**HELD, **arguments)
    assert list(api.query()) == []


def test_a_warning_points_at_the_caller(api):
    with pytest.warns(kuntur.KunturWarning, match="no jobs") as caught:
        jobs = api.submit(**HELD, items=[])
    assert (caught[0].filename, jobs.count, api.wait(jobs)) == (__file__, 0, [])


def test_actions_reach_only_the_jobs_that_are_named(api):
    jobs = api.submit(executable="/bin/true", deferral_time=2**31 - 1, count=5, attributes={"Old": 1})
    assert api.remove([]) == 0
    for vague in (None, (jobs.cluster, 0)):
        with pytest.raises(TypeError):
            api.remove(vague)
    with pytest.raises(KunturError, match="not valid"):
        api.query(where="a = = b")
    assert api.hold([f"{jobs.cluster}.0", JobId(jobs.cluster, 1)], reason="later") == 2
    assert api.release(jobs.cluster, where="ProcId == 1") == 1
    assert api.edit(where="ProcId == 2", attributes={"Note": 'a "b"', "Old": None}) == 1
    assert api.remove(jobs, where=ExprTree("ProcId > 2")) == 2
    found = api.query(attributes=["JobStatus", "Note", "Old"])
    assert [(ad["JobStatus"], ad["Note"], ad["Old"]) for ad in found] == [
        (5, None, 1),
        (1, None, 1),
        (1, 'a "b"', None),
    ]
    assert len(list(api.history(jobs, limit=1))) == 1


def test_wait_tells_how_each_job_ended(api):
    threads = set(threading.enumerate())
    jobs = api.submit(
        shell="$(script)", items=[{"script": text} for text in ("true", "exit 3", "kill -9 $$")]
    )
    held, removed = api.submit(**HELD), api.submit(**HELD)
    api.remove(removed, reason="unwanted")
    states = api.wait([jobs, held, removed], timeout=DEADLINE)
    assert [
        (job.status.name, job.ended, job.succeeded, job.exit_code, job.exit_signal) for job in states
    ] == [
        ("COMPLETED", True, True, 0, None),
        ("COMPLETED", True, False, 3, None),
        ("COMPLETED", True, False, None, 9),
        ("HELD", False, False, None, None),
        ("REMOVED", True, False, None, None),
    ]
    assert "unwanted" in states[-1].reason
    assert api.wait(jobs, timeout=0) == states[:3]
    with pytest.raises(TimeoutError, match="1 of the jobs"):
        api.wait([jobs, held], timeout=0.01, through_holds=True)
    with pytest.raises(KunturError, match=rf"no job {jobs.cluster}\.3"):
        api.wait(JobId(jobs.cluster, 3))
    api.follow(held)
    until(lambda: threads.issuperset(threading.enumerate()), "the feeds to end")


def test_follow_sees_later_jobs_through_every_action(api):
    states = api.follow(timeout=DEADLINE)
    jobs = api.submit(executable="/bin/sleep", arguments=[600])

    def reaches(status):
        return any(job.status is status and job.id == JobId(jobs.cluster, 0) for job in states)

    assert reaches(JobStatus.RUNNING)
    until(lambda: api.suspend(jobs), "the job to start")
    assert reaches(JobStatus.SUSPENDED) and api.resume(jobs) == 1
    assert reaches(JobStatus.RUNNING) and api.vacate(jobs) == 1
    assert api.remove(jobs) == 1 and reaches(JobStatus.REMOVED)


def test_threads_share_a_pool(api):
    def run(code):
        return api.wait(api.submit(shell=f"exit {code}"))[0].exit_code

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(run, range(8))) == list(range(8))


@pytest.mark.lab
def test_connect_starts_a_pool_on_request_and_wait_outlasts_its_scheduler(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    started = LivePool(tmp_path / "home")
    with pytest.raises(kuntur.NoPool, match="kuntur up"):
        kuntur.connect(home=started.home)
    try:
        api = kuntur.connect(home=started.home, start=True)
        program = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)"
        states = api.follow(
            api.submit(executable=sys.executable, arguments=["-c", program]), timeout=DEADLINE
        )
        assert any(job.status is JobStatus.RUNNING for job in states)
        started.process("scheduler").kill()
        write("go")
        assert [job.succeeded for job in states if job.ended] == [True]
    finally:
        started.run("down")


@pytest.mark.lab
def test_acting_on_the_jobs_of_another_user_is_an_error(net):
    net.start_server("--multi-user")
    with account() as one, account() as another:
        owner, other = (
            kuntur.connect(token=net.remote_user(name).env["KUNTUR_POOL"]) for name in (one, another)
        )
        jobs = owner.submit(**HELD)
        with pytest.raises(KunturError, match="1 of the jobs are other users'"):
            other.remove(jobs)
        assert (other.remove(where="true"), owner.remove(where="true")) == (0, 1)
