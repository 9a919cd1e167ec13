"""A busy log rests between writes, unless somebody is waiting for it."""

import pytest

from kuntur.core import outbox, scheduler
from kuntur.core.clock import Now
from kuntur.protocol.courier import AppendLog, LogWritten


def appends(bench):
    found = [len(effect.entries) for effect in bench.effects if isinstance(effect, AppendLog)]
    bench.effects.clear()
    return found


def submit(bench, count):
    for _ in range(count):
        bench.submit(UserLog='"/job.log"')


def receive(bench):
    scheduler.handle(bench.state, LogWritten("ana", b"/job.log", 1), bench.now)


@pytest.fixture
def resting(bench):
    """The log has just had three entries written, and two more wait."""
    submit(bench, 4)
    receive(bench)
    bench.drain()
    assert appends(bench) == [1, 3]
    receive(bench)
    submit(bench, 2)
    assert appends(bench) == []


def test_the_entries_of_a_rest_share_one_write(bench, resting):
    due = scheduler.next_timer(bench.state)
    assert due == pytest.approx(bench.now.steady + 2 * outbox.REST_SECONDS_PER_ENTRY)
    bench.now = Now(bench.now.wall, due)
    bench.drain()
    assert appends(bench) == [2]


def test_a_reply_that_waits_ends_the_rest(bench, resting):
    serial = bench.state.outbox.hurry()
    assert bench.state.outbox.is_writing("ana", serial, bench.now.steady)
    bench.drain()
    assert appends(bench) == [2]
    receive(bench)
    submit(bench, 1)
    assert appends(bench) == []
    assert not bench.state.outbox.is_writing("ana", serial, bench.now.steady)


def test_a_reply_still_waits_between_a_receipt_and_the_next_order(bench):
    submit(bench, 2)
    serial = bench.state.outbox.hurry()
    receive(bench)
    assert bench.state.outbox.is_writing("ana", serial, bench.now.steady)
