"""Breaks one rule at a time, to show that the simulator would notice."""

import pytest
from msgspec.structs import replace

from kuntur.core import leases, runs
from kuntur.core import worker as worker_core
from kuntur.core.machine import Machine
from kuntur.core.worker import leases as worker_leases
from tests.sim import courier, keeper, scheduler, worker
from tests.sim.invariants import Violation
from tests.sim.plan import LONG_LEASE_SECONDS
from tests.sim.world import World

SEEDS_MAX = 1000


def reassign_early(patch):
    patch(leases, "reassign_at", lambda heard, lease: heard + lease * 0.8)


def believe_a_closed_socket(patch):
    disconnect = leases.disconnect

    def give_up(state, machine, absence):
        disconnect(state, machine, absence)
        for run in [run for run in machine.runs.values() if run.may_be_alive]:
            runs.lose(state, run, absence)

    patch(leases, "disconnect", give_up)


def count_from_the_reply(patch):
    on_renewed = worker_core.Worker._on_renewed

    def restamp(self, reply, now):
        on_renewed(self, replace(reply, stamp=now), now)

    patch(worker_core.Worker, "_on_renewed", restamp)


def ignore_drift(patch):
    patch(worker_leases, "CLOCK_DRIFT_MAX", 0.0)


def leave_no_time_to_kill(patch):
    patch(worker_leases, "KILL_MARGIN_SECONDS", 0.0)


def believe_a_clone_at_once(patch):
    patch(leases, "may_still_answer", lambda *_: False)


def rely_on_the_worker_alone(patch):
    patch(keeper.Keeper, "_watch", lambda *_: None)


def rely_on_the_keeper_alone(patch):
    patch(worker.Worker, "_fence", lambda *_: None)


def release_before_the_commit(patch):
    begin_commit = scheduler.Scheduler.begin_commit

    def hurry(self, prepared, effects, replies):
        self.release(effects, replies)
        begin_commit(self, prepared, [], [])

    patch(scheduler.Scheduler, "begin_commit", hurry)


def give_up_early(patch):
    patch(worker_leases, "lease_deadline", lambda sent, lease: sent + lease / 3)


def forget_results(patch):
    patch(worker_core.Worker, "_remember", lambda *_: None)


def take_any_file_for_the_output(patch):
    patch(courier.Courier, "was_renamed", lambda self, rename, run: rename.target in self.world.files.outputs)


def overbook(patch):
    patch(Machine, "free", property(lambda machine: machine.capacity))


def keep_sandboxes(patch):
    patch(worker_core.Worker, "_clear_if_done", lambda *_: None)


# Each weakening, the invariant that must catch it, and the kind of world in which to look.
WEAKENINGS = {
    reassign_early: ("one_copy", {"faults": ("partition",)}),
    believe_a_closed_socket: ("one_copy", {"faults": ("connection severed",)}),
    count_from_the_reply: ("one_copy", {"faults": ("lag", "partition towards the scheduler")}),
    ignore_drift: ("one_copy", {"faults": ("partition",), "lease": LONG_LEASE_SECONDS, "storm": 600}),
    leave_no_time_to_kill: ("one_copy", {"faults": ("partition",)}),
    believe_a_clone_at_once: ("one_copy", {"faults": ("image",)}),
    rely_on_the_worker_alone: ("one_copy", {"faults": ("worker stopped",)}),
    rely_on_the_keeper_alone: ("one_copy", {"faults": ("keeper stopped", "partition")}),
    release_before_the_commit: ("no_job_lost", {"faults": ("scheduler crash",), "ambush": 0.5}),
    give_up_early: ("no_needless_interruption", {"faults": ("partition",)}),
    forget_results: ("no_needless_rerun", {"faults": ("worker crash", "transfers fail")}),
    take_any_file_for_the_output: (
        "result_is_true",
        {"faults": ("renames fail", "courier crash"), "ambush": 0.5},
    ),
    overbook: ("resources_suffice", {}),
    keep_sandboxes: ("everything_finishes", {}),
}


def first_catch(invariant, choices):
    for seed in range(SEEDS_MAX):
        try:
            World(seed, **choices).run()
        except Violation as violation:
            if violation.invariant == invariant:
                return seed
        except (AssertionError, KeyError):
            continue  # A weakened core may trip over itself before any invariant is broken.
    return None


@pytest.mark.parametrize("weaken", WEAKENINGS, ids=lambda weaken: weaken.__name__)
def test_a_weakened_rule_is_caught(weaken, monkeypatch):
    invariant, choices = WEAKENINGS[weaken]
    weaken(monkeypatch.setattr)
    seed = first_catch(invariant, choices)
    assert seed is not None

    monkeypatch.undo()
    World(seed, **choices).run()
