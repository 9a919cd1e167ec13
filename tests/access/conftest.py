import pytest

from tests.access.peers import StandIn
from tests.support.network import network
from tests.support.pools import until


@pytest.fixture(scope="session")
def shared_site():
    with network() as machines:
        machines.start_server()
        machines.start_worker("node")
        yield machines


@pytest.fixture
def loopback(shared_site, tmp_path, monkeypatch):
    """A single-user pool with one real worker, `node`. No test may cost it its scheduler or its courier."""
    monkeypatch.chdir(tmp_path)
    server = shared_site.server
    courier = until(lambda: server.process("courier"), "the courier")
    earlier = len(server.said())
    yield shared_site
    assert server.child.poll() is None, server.said()[-5000:]
    assert server.process("courier") == courier
    assert "Traceback" not in server.said()[earlier:], server.said()[earlier:]


@pytest.fixture
def stand_in(loopback):
    with StandIn(loopback) as worker:
        yield worker
