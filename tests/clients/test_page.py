"""The examples of docs/moving.md that need no other tool, and the versions that it names."""

import re
import sys
from pathlib import Path

import pytest

from tests.clients.page import PAGE, examples
from tests.support.pools import write


def test_the_versions_are_the_ones_that_are_installed():
    pins = Path(__file__).with_name("requirements.txt").read_text().lower().splitlines()
    (row,) = re.findall(r"(?m)^\| The tool itself runs .*\| (.*) \|$", PAGE)
    assert {tool.lower().replace(" ", "==") for tool in row.split(", ")} <= set(pins)


@pytest.mark.lab
def test_files_are_checked_with_no_pool_after_going_back(user):
    user.type(*examples("Going back"))
    assert user.pool.process("scheduler") is None
    assert "kuntur-shims" not in user.type("command -v condor_q || true")

    write("job.sub", "executable = /bin/true\nencrypt_execute_directory = true\nqueue\n")
    (check,) = examples("What runs unchanged")
    assert "encrypt_execute_directory" in user.type(f"exec 2>&1; {check}")

    write("site.conf", "DAEMON_LIST = MASTER STARTD\nMATLAB_LIMIT = 3\n")
    (check,) = examples("Moving a pool")
    said = user.type(f"exec 2>&1; {check}")
    assert re.findall(r"WARNING: \S*site.conf:(\d+): (\w+)", said) == [("1", "DAEMON_LIST")]
    assert "MATLAB_LIMIT = 3\n" in said


@pytest.mark.lab
def test_a_script_moves_by_its_import(user):
    user.type(f"{sys.executable} {write('script.py', *examples('Python scripts'))}")
    assert [Path(f"{word}.out").read_text() for word in ("one", "two")] == ["one\n", "two\n"]
