import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.sim.__main__ import simulate
from tests.sim.faults import FAULTS
from tests.sim.world import World

NOTABLE = (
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
)


def test_the_promises_hold_under_every_fault():
    seen, failures, _ = simulate(range(300))
    assert not failures, "Replay with: python -m tests.sim --seed N --trace"
    assert [what for what in (*NOTABLE, *(f"fault: {name}" for name in FAULTS)) if not seen[what]] == []


def test_a_seed_tells_the_same_story_in_any_process():
    script = "from tests.sim.world import World\nfor seed in range(10): World(seed, print).run()"
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": salt},
        )
        for salt in "12"
    )
    assert b"FAULT" in first
    assert first == second


def test_tracing_changes_nothing():
    def outcome(seed, trace):
        world = World(seed, trace)
        world.run()
        return world.now, Counter(world.seen)

    for seed in range(5):
        assert outcome(seed, None) == outcome(seed, lambda line: None)
