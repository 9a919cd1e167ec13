import os
import subprocess

import pytest

from kuntur.cli.main import main
from tests.clients.user import new_user
from tests.support.pools import DEADLINE


@pytest.fixture(scope="session")
def shims(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shims")
    assert main(["shims", str(folder)]) == 0
    return folder


@pytest.fixture
def call(pool, shims, monkeypatch):
    """Runs a command line as a tool would, and returns its stdout. It must succeed, with no warning."""
    monkeypatch.setenv("PATH", f"{shims}{os.pathsep}{os.environ['PATH']}")

    def call(line):
        result = subprocess.run(line, shell=True, capture_output=True, text=True, timeout=DEADLINE)
        assert (result.returncode, result.stderr) == (0, ""), result.stdout
        return result.stdout

    return call


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with new_user() as somebody:
        yield somebody
