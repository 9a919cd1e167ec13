"""Parallel jobs on a real pool."""

import re
from pathlib import Path

import htcondor2
import pytest

from tests.support.pools import personal_pool, script, write

HEAD = "universe = parallel\nshould_transfer_files = YES\nlog = job.log\n"


@pytest.mark.parametrize("count", [5, pytest.param(100, marks=pytest.mark.lab)])
def test_the_smallest_case_loses_nothing(pool, count):
    lines = (
        'machine_count = 2\noutput = $(Cluster).out.$(NODE)\n+Scheduler = "DedicatedScheduler@head"\nqueue\n'
    )
    write("job.sub", HEAD + "executable = /bin/hostname\n" + lines)
    terse = pool.run("submit", "-terse", *["job.sub"] * count).stdout
    for cluster in [int(line.split(".")[0]) for line in terse.splitlines()]:
        pool.client.progress([cluster], 60)
    pool.run("wait", "job.log")

    assert [bool(path.read_text()) for path in Path().glob("*.out.*")] == [True] * 2 * count


@pytest.mark.lab
def test_every_node_delivers_and_is_told_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script(
        "node.sh",
        """
        echo "node $_CONDOR_PROCNO of $_CONDOR_NPROCS"
        up=$_CONDOR_REMOTE_SPOOL_DIR/up
        case $_CONDOR_PROCNO in
        0) until [ "$(condor_chirp fetch "$up" - 2>/dev/null | wc -l)" = 3 ]; do sleep 0.3; done; exit;;
        2) trap 'echo cleaned up; exit 1' TERM;;
        3) trap '' TERM;;
        esac
        echo up | condor_chirp put -mode cwa - "$up"
        [ $_CONDOR_PROCNO = 1 ] && echo broken >&2 && exit 7
        while :; do sleep 0.1; done
        """,
    )
    write(
        "job.sub",
        HEAD + "executable = node.sh\nmachine_count = 4\noutput = out.$(NODE)\nerror = err.$(NODE)\n"
        "job_max_vacate_time = 3\nqueue\n",
    )
    with personal_pool("--config", write("config", "KUNTUR_PARALLEL_GRACE = 10\n")) as pool:
        result = pool.run("run", "job.sub", check=False)
        (ad,), why = pool.ads("history", 1), pool.run("why", 1).stdout
        assert pool.client.machines("DynamicSlot") == []

    assert (result.returncode, ad["ExitCode"], ad["FailedNodes"]) == (1, 0, "1")
    assert re.search(r"Node 1 on \S+ exited with code 7\n.*err.1\n.*broken", result.stdout)
    assert [Path(f"out.{node}").read_text() for node in range(4)] == [
        "node 0 of 4\n",
        "node 1 of 4\n",
        "node 2 of 4\ncleaned up\n",
        "node 3 of 4\n",
    ]
    for text in (why, ad["NodeOutcomes"], Path("job.log").read_text()):
        assert (text.count("was stopped because node 0 exited"), "removed" in text) == (2, False)
    events = [event for event in htcondor2.JobEventLog("job.log").events(0) if event.type == 15]
    ends = {event["Node"]: max(event["TerminatedBySignal"], event["ReturnValue"]) for event in events}
    assert ends == {0: 0, 1: 7, 2: 1, 3: 9}
