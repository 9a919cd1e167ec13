"""The local and scheduler universes, which run beside the scheduler and take no slot."""

import sys
from pathlib import Path

import pytest

from kuntur.system import locks
from tests.support.pools import script, until, write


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
