"""All the rules at once, under random events."""

import random
from collections import Counter

import pytest

from kuntur.core import analysis, userprio
from kuntur.protocol.api import Selection
from kuntur.protocol.jobs import Status
from kuntur.protocol.link import Cause
from tests.core.sharing.department import Department

CONFIG = "X_LIMIT = 3; Y_LIMIT = 2; GROUP_NAMES = g, h; GROUP_QUOTA_g = 4; GROUP_QUOTA_h = 3; "
CONFIG += "GROUP_ACCEPT_SURPLUS_h = true; PRIORITY_HALFLIFE = 600; PREEMPTION_REQUIREMENTS = "
MACHINES = {
    "wide": {"cpus": 6, "memory": 2048, "custom": (("gpus", 2),), "AssignedGPUs": '"a,b"', "Net": '"x"'},
    "picky": {"cpus": 4, "memory": 4096, "Rank": "TARGET.RequestCpus", "Net": '"y"'},
    "small": {"cpus": 2, "Net": '"x"'},
}


def check(pool):
    market = pool.state.matchmaker.market
    limits, cpus = Counter(), Counter()
    for run in pool.runs:
        limits.update(run.claim.limits)
        cpus[run.claim.submitter] += run.allocation.cpus
    gpus = [each for run in pool.runs for ids in run.claim.assigned.values() for each in ids.split(",")]
    assert limits["x"] <= 3 and limits["y"] <= 2 and cpus["g.a"] + cpus["g.b"] <= 4
    assert len(gpus) == len(set(gpus)) and dict(+limits) == market.limits.in_use
    assert all(min(machine.free.amounts().values()) >= 0 for machine in pool.state.machines.values())
    assert {each.name: each.in_use for each in market.accounts if each.in_use} == cpus
    assert sum(each.promised for each in market.accounts) == sum(r.need.cpus for r in market.reservations)
    assert userprio.shares(pool.state).ads


def play(folder, seed):
    pick = random.Random(seed)
    pool = Department(folder, CONFIG + pick.choice(["true", "false"]))

    def connect():
        for name, machine in MACHINES.items():
            pool.join(name, **machine)

    def submit():
        pool.submit(
            pick.randint(1, 4),
            AccountingGroup=pick.choice(['"g.a"', '"g.b"', '"h.c"', '"d"', '"e"']),
            RequestCpus=pick.choice([1, 1, 2, 4]),
            RequestMemory=pick.choice([128, 128, 2048]),
            RequestGPUs=pick.choice([0, 0, 0, 1, 2]),
            JobPrio=pick.randint(0, 1),
            ConcurrencyLimits=pick.choice(['""', '""', '"x"', '"x:3"', '"x,y:2"', '"y"', "TARGET.Net"]),
        )

    def act():
        action = pick.choice(["hold", "release", "release", "remove"])
        pool.act(action, Selection(constraint=f"(ClusterId + ProcId) % 5 == {pick.randrange(5)}"))

    def end():
        if pool.runs:
            run = pick.choice(pool.stopping or pool.runs)
            pool.end(run, Cause.EXITED if run.stop_reason is None else Cause.STOPPED)

    def wait():
        pool.wait(pick.choice([1, 1, 15, 700]))

    def restart():
        pool.restart()
        connect()

    connect()
    for step in pick.choices([submit, act, end, wait, restart], [8, 3, 14, 5, 0.5], k=80):
        step()
        check(pool)
        for span in [span for span in pool.state.queue.spans() if span.status is Status.IDLE][:2]:
            assert analysis.obstacle(pool.state, pool.state.queue.job(span)).sentence
    pool.act("release", Selection(constraint="true"))
    # Places that jobs gave up are noticed within a second, but no job may need the slower timers.
    while pool.runs or (pool.wait(1) or pool.runs):
        end()
        check(pool)
    assert not any(pool.state.queue.totals.values())
    pool.store.close()


@pytest.mark.parametrize("seed", [0, 1, 2, 17, 81])
def test_no_bound_is_broken_and_every_job_runs_in_the_end(tmp_path, seed):
    play(tmp_path, seed)
