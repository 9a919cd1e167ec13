"""The sick file system does to its callers what the tests that use it rely on."""

import subprocess

import pytest

from kuntur.system.mounts import read_table
from tests.support.pools import DEADLINE, until
from tests.support.sickfs import sick_file_system

pytestmark = pytest.mark.lab


def shell(fs, command):
    line = ["sh", "-ec", f"cd '{fs.mount}'; {command}"]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def said(process):
    return process.communicate(timeout=DEADLINE)[0]


def test_it_works_falls_ill_in_each_way_and_goes(tmp_path):
    with sick_file_system(tmp_path) as fs:
        chores = "mkdir d; echo old > a; echo 1 > a; echo 2 >> a; mv a d/b; ln -s d/b l; ln d/b h; touch h"
        tools = "cp /bin/cat .; sync cat; df . > /dev/null; flock h ./cat l; rm h; ls"
        assert said(shell(fs, f"{chores}; {tools}")).split() == ["1", "2", "cat", "d", "l"]

        fs.refuse_locks()
        assert "No locks available" in said(shell(fs, "flock l true"))

        fs.stall(only_data=True)
        assert said(shell(fs, "ls d")) == "b\n"
        writer = shell(fs, "echo 3 >> l")
        until(lambda: fs.stalled_calls() == ["write /d/b"], "the write")
        writer.kill()
        with pytest.raises(subprocess.TimeoutExpired):
            writer.wait(0.3)
        fs.recover()
        said(writer)
        assert (fs.backing / "l").read_text() == "1\n2\n3\n"

        fs.stop_server()
        reader = shell(fs, "cat l")
        with pytest.raises(subprocess.TimeoutExpired):
            reader.wait(0.3)
    assert "1" not in said(reader).split() and bytes(fs.mount) not in read_table()
