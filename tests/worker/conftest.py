import signal

import pytest

from tests.support.keepers import Keeper
from tests.support.pools import DEADLINE


@pytest.fixture
def keeper(tmp_path):
    ignored = signal.signal(signal.SIGQUIT, signal.SIG_IGN)
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        running = Keeper(tmp_path)
    finally:
        signal.signal(signal.SIGQUIT, ignored)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    yield running
    running.wire.close()
    assert running.process.wait(DEADLINE) == 0
