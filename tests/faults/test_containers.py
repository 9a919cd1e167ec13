"""A job in a container never runs twice at once."""

import os
from pathlib import Path

import pytest

from tests.devices.sites import INSTALLED
from tests.support.pools import write

pytestmark = [pytest.mark.lab, pytest.mark.waits, pytest.mark.timeout(400)]


def test_a_container_has_ended_by_the_time_that_its_lease_runs_out(lab, monkeypatch):
    # The writer needs more than BusyBox has, so the image borrows the machine's programs.
    borrowed = list(filter(os.path.isdir, ("/bin", "/lib", "/lib64", "/usr")))
    image = write(lab.net.folder / "image/etc/motto").parents[1]
    for folder in (*borrowed, "/dev", "/proc", "/sys", "/tmp", "/var/tmp"):
        os.makedirs(f"{image}{folder}")
    monkeypatch.setenv("_CONDOR_SINGULARITY", str(INSTALLED / "bin/apptainer"))
    monkeypatch.setenv("_CONDOR_SINGULARITY_BIND_EXPR", f'"{" ".join(borrowed)} {lab.shared}"')

    victim = lab.add_machine("victim")
    lab.submit(["long"], more=f"container_image = {image}\ntransfer_container = false")
    lab.await_event("001")
    lab.await_run(1)
    (first,) = lab.runs()[0]
    assert any(Path(f"/proc/{writer.pid}/root/etc/motto").exists() for writer in lab.processes(first))
    assert victim.job_processes()
    victim.cut()
    lab.add_machine("spare")

    lab.await_run(2)
    assert lab.processes(first) == victim.job_processes() == []
    assert [run.host for run in lab.finish()[0]] == ["victim", "spare"]
    assert lab.story() == ["000", "001", "022", "024", "004", "001", "005"]
