import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import wine
from tests.support.network import network


@pytest.fixture(scope="session")
def actor(tmp_path_factory):
    """Boots Wine too."""
    program = tmp_path_factory.mktemp("actor") / "actor.exe"
    source = Path(__file__).with_name("actor.c")
    subprocess.run(["x86_64-w64-mingw32-gcc", "-municode", "-s", source, "-o", program], check=True)
    with wine.booted():
        yield program


@pytest.fixture
def folder(actor, tmp_path, monkeypatch):
    shutil.copy(actor, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def shared_site(actor):
    with network() as net:
        net.start_server()
        (net.worker,) = wine.start_workers(net, "desk")
        yield net


@pytest.fixture
def site(shared_site, folder):
    """A scheduler on Linux with an empty queue, and one worker on Windows."""
    yield shared_site
    shared_site.server.empty_queue()
