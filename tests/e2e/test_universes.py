"""The local and scheduler universes, which run beside the scheduler and take no slot."""

import sys
import time
from pathlib import Path

import pytest

from kuntur.scheduler.head_worker import RETRY_SECONDS
from kuntur.system import locks
from tests.support.pools import processes_with, script, until, write


@pytest.mark.lab
def test_they_run_in_place_on_a_full_pool_and_can_submit(own_pool, tmp_path):
    own_pool.submit("executable = /bin/sleep\narguments = 600\nrequest_cpus = 4\nqueue")
    write("inner.sub", "executable = /bin/true\nqueue\n")
    script("outer.sh", f"pwd; {sys.executable} -m kuntur submit -terse inner.sub")

    local = own_pool.finish("universe = local\nexecutable = outer.sh\noutput = out\nrequest_cpus = 64\nqueue")
    retried = own_pool.finish("universe = scheduler\nexecutable = /bin/false\nmax_retries = 1\nqueue")

    assert (local["ExitCode"], Path("out").read_text()) == (0, f"{tmp_path}\n3.0 - 3.0\n")
    assert (retried["ExitCode"], retried["NumJobStarts"]) == (1, 2)
    assert len(own_pool.client.machines("PartitionableSlot")) == 1
    own_pool.run("down")
    until(lambda: locks.holder(str(own_pool.home / "head/locks/worker")) is None, "their worker to be gone")


@pytest.mark.lab
def test_down_leaves_no_worker_behind_for_a_job_that_it_sent_back(own_pool):
    script("long.sh", "echo started >> starts; exec sleep 600")
    own_pool.submit("universe = local\nexecutable = long.sh\nqueue")
    until(Path("starts").exists, "the job to start")
    began = time.monotonic()
    (head,) = processes_with(str(own_pool.home))
    # Only then is the scheduler willing to start another at once.
    until(lambda: time.monotonic() > began + RETRY_SECONDS, "the scheduler's pause to end")
    head.terminate()
    until(lambda: set(processes_with(str(own_pool.home))) - {head}, "its successor")

    own_pool.run("down")

    until(lambda: not processes_with(str(own_pool.home)), "the successor to be gone", 20)
