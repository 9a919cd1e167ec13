import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from kuntur.core import scheduler, state
from tests.sim.__main__ import simulate
from tests.sim.faults import FAULTS
from tests.sim.world import World

COMMON = (
    "job resumed",
    "job began from the deck",
    "job paused: suspended",
    "checkpoint pruned",
    "stall reported",
    "logged NodeTerminated",
)
NOTABLE = (
    "job with files began from the deck",
    "start hangs",
    "others finished beside a sick mount",
    "temporary discarded",
    "preemption",
    "crash before a commit",
    "crash after a commit",
    "worker crash amid effects",
    "keeper ends a lease",
    "worker ends a lease",
    "told to wait for a twin",
    "vacate time ran out",
    "log entry found already written",
    "release of a job that is parked",
    "logged ReconnectFailed",
    "standby takes over",
    "deposed leader is refused",
    "leader gives up on the store",
)


def survey(seeds):
    seen, failures, _ = simulate(seeds)
    assert not failures, "Replay with: python -m tests.sim --seed N --trace"
    return seen


def test_the_promises_hold():
    seen = survey(range(60))
    assert [what for what in COMMON if not seen[what]] == []


def test_they_hold_when_a_batch_has_room_for_only_one_machine(monkeypatch):
    for module in (state, scheduler):
        monkeypatch.setattr(module, "RUNS_SWEPT_PER_BATCH", 1)
    assert survey(range(60))["told to wait its turn"]


@pytest.mark.lab
@pytest.mark.timeout(600)
def test_the_promises_hold_under_every_fault():
    seen = survey(range(60, 760))
    assert [what for what in (*NOTABLE, *(f"fault: {name}" for name in FAULTS)) if not seen[what]] == []


@pytest.mark.lab
def test_a_seed_tells_the_same_story_in_any_process():
    script = "from tests.sim.world import World\nfor seed in range(6): World(seed, print).run()"
    other = subprocess.check_output(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "random"},
        text=True,
    )
    story = []
    for seed in range(6):
        World(seed, story.append).run()
    assert "FAULT" in other
    assert other.splitlines() == story


def test_tracing_changes_nothing():
    def outcome(seed, trace):
        world = World(seed, trace)
        world.run()
        return world.now, Counter(world.seen)

    for seed in range(3):
        assert outcome(seed, None) == outcome(seed, lambda line: None)
