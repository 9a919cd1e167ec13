"""What the simulator has found, each cut down to its few steps."""

import pytest

from kuntur.core import actions, admission, leases, scheduler
from kuntur.core.clock import Now
from kuntur.core.state import Caller
from kuntur.protocol import link as wire
from kuntur.protocol.api import Act, Acted, Reserve, Selection, Submit
from kuntur.protocol.courier import Discard, Manifest, Published, Rename, Staged
from kuntur.protocol.joblog import Exit
from kuntur.protocol.jobs import ClusterSpec, JobBlock
from kuntur.protocol.records import Counters, Snapshot
from kuntur.protocol.resources import Resources
from tests.sim.scheduler import SETTINGS
from tests.sim.worker import MACHINE_AD

NOW = Now(1.8e9, 0.0)
OWNER = Caller("one")
RENAMES = [Rename(b"/.kuntur-1", b"/out")]
STAGED = Staged(1, OWNER.user, Manifest(RENAMES, 1))
NOT_PUBLISHED = Published(1, wire.Hold("Cannot rename", wire.HoldCode.OUTPUT_TRANSFER))


@pytest.fixture
def delivering():
    """A scheduler whose one job has exited, and is sending its outputs."""
    state = scheduler.start(SETTINGS, Snapshot(Counters()), NOW)
    cluster = admission.reserve(state, OWNER, Reserve("key"))
    spec = ClusterSpec(cluster, {"ShouldTransferFiles": '"YES"'}, [JobBlock(0, 1)])
    admission.submit(state, OWNER, Submit("key", [spec]))
    hello = wire.Hello("life", 1, "w", Resources(1, 128, 1024), MACHINE_AD, [], wire.Renew(0, []))
    ended = wire.Ended(1, wire.Cause.EXITED, exit=Exit(0))
    messages = (leases.LinkMessage(1, wire.Reports(n, [report])) for n, report in enumerate((hello, ended)))
    discards(state, leases.LinkOpened(1, "w", "<w:0>"), *messages)
    return state


def discards(state, *steps):
    """Takes events and users' actions."""
    effects = []
    for step in steps:
        if isinstance(step, str):
            job = state.queue.job(next(state.queue.spans()))
            actions.act(state, OWNER, Act(step, Selection()), job, [(0, 1)], Acted())
        else:
            scheduler.handle(state, step, NOW)
        effects += scheduler.drain(state, NOW).effects
    return [effect.renames for effect in effects if isinstance(effect, Discard)]


def test_no_discard_can_overtake_the_next_delivery(delivering):
    assert discards(delivering, "hold", STAGED, "release", STAGED, Published(1)) == []
    assert not delivering.runs


@pytest.mark.parametrize(
    "steps",
    [
        ("hold", STAGED, "remove"),
        ("hold", STAGED, "release", "remove"),
        (STAGED, NOT_PUBLISHED, "remove"),
    ],
)
def test_unpublished_temporaries_go_with_their_run(delivering, steps):
    assert discards(delivering, *steps[:-1]) == []
    assert discards(delivering, steps[-1]) == [RENAMES]
