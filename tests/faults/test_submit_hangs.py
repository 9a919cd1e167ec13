"""`kuntur submit` with a job's files on a file system that hangs."""

import os
import signal
import threading

import psutil
import pytest

from kuntur.client import lookout
from kuntur.client.lookout import Lookout
from kuntur.language.host import Host
from tests.support.pools import script, until, write
from tests.support.sickfs import sick_file_system


@pytest.mark.lab
@pytest.mark.parametrize("illness", ["stall", "stop_server"])
def test_submit_warns_once_queues_and_exits(own_pool, tmp_path, illness):
    with sick_file_system(tmp_path) as fs:
        script(fs.backing / "program", "true")
        os.symlink(fs.mount, tmp_path / "link")
        getattr(fs, illness)()

        def submit(line, check=True):
            text = f"executable = /bin/true\nhold = true\n{line}\nqueue 20\n"
            return own_pool.run("submit", "-", "-terse", stdin=text, check=check)

        lines = [
            f"output = {fs.mount}/$(Process)/out",
            f"input = {fs.mount}/in$(Process)",
            f"executable = {fs.mount}/program",
            f"initialdir = {fs.mount}/$(Process)",
            "transfer_input_files = link/$(Process)",
            f"log = {fs.mount}/job.log",
        ]
        for line in lines:
            warnings = submit(line).stderr
            assert warnings.count("does not answer") == 1 and f"({fs.mount})" in warnings, line
        assert len(own_pool.ads("q")) == 20 * len(lines)
        refused = submit("input = link/in\nlog = no/job.log", check=False)
        assert refused.returncode and "cannot write" in refused.stderr

        fs.recover()
        log = fs.backing / "job.log"
        until(lambda: log.exists() and log.read_text().count("Job submitted") == 20, "the log")


def test_a_child_that_gets_no_cpu_is_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(lookout, "SERVER_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(lookout, "DISK_PATIENCE_SECONDS", 0)
    write(tmp_path / "there", "12345")
    before = psutil.Process().children()
    looker = Lookout(Host(cwd=str(tmp_path)))
    with monkeypatch.context() as patient:
        patient.setattr(lookout, "SERVER_PATIENCE_SECONDS", 600)
        assert looker.examine("there").size == 5
    (child,) = set(psutil.Process().children()) - set(before)
    child.suspend()
    threading.Timer(0.2, os.kill, [child.pid, signal.SIGCONT]).start()
    assert looker.examine("there").size == 5 and looker.examine("missing") is None and not looker.silent

    child.kill()
    assert looker.first_line("there") == b"12345"
    looker.close()
    assert not child.is_running()
