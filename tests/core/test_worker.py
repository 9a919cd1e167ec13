import pytest

from kuntur.core.worker import Worker
from kuntur.protocol import link
from kuntur.protocol.joblog import Exit
from kuntur.protocol.keeper import Gone
from kuntur.protocol.link import Cause
from kuntur.protocol.resources import Resources


@pytest.mark.parametrize(
    ("is_leaving", "exit", "cause"),
    [
        (True, Exit(15, by_signal=True), Cause.WORKER_LEAVING),
        (True, Exit(143), Cause.WORKER_LEAVING),
        (True, Exit(0), Cause.EXITED),
        (False, Exit(15, by_signal=True), Cause.EXITED),
    ],
)
def test_a_job_that_is_signalled_along_with_its_worker_has_not_finished(is_leaving, exit, cause):
    size = Resources(1, 1, 1)
    worker = Worker(link.Hello("life", 0, "node", size, {}, [], link.Renew(0, [])), [])
    worker.on_linked(0)
    worker.on_orders(link.Orders(1, [link.Start(1, "user", 1, size, {}, None, 20, 0)]), 0)
    worker.on_prepared(1, "/scratch", 0, 0)
    if is_leaving:
        worker.on_leave(True, 1)
    worker.on_gone(Gone(1, 1, link.Usage(), interrupted=False, exit=exit), 1)
    assert worker.runs[1].cause is cause
