"""Room that is saved up for large jobs, and room that is taken for others."""

import pytest

from kuntur.core import userprio
from kuntur.protocol.link import Cause
from kuntur.protocol.shares import EditShare
from tests.core.bench import ids


def reserved(pool):
    return sorted(each.machine.host.name for each in pool.state.matchmaker.market.reservations)


def crowded(department, config="", machines="a", **large):
    pool = department(config)
    for name in machines:
        pool.join(name, cpus=4)
    pool.submit(100, "small")
    pool.submit(1, "large", **{"RequestCpus": 4} | large)
    return pool


@pytest.mark.parametrize(("config", "starts"), [("", True), ("KUNTUR_MAX_RESERVATIONS = 0", False)])
def test_a_stream_of_small_jobs_does_not_starve_a_large_one(department, config, starts):
    pool = crowded(department, config)
    pool.finish("1.0", "1.1", "1.2", "1.3")
    assert (pool.running == ["2.0"]) is starts
    assert reserved(pool) == []


def test_both_sides_are_told(department):
    pool = crowded(department)
    assert pool.obstacle("1.6").sentence.endswith("2 of its submitter's own, and those of large")
    pool.finish("1.0")
    assert pool.obstacle("2.0").sentence == "is waiting for a, which is being emptied for it"
    assert "being emptied for earlier jobs (a)" in pool.obstacle("1.4").sentence


def test_a_job_that_can_never_fit_reserves_nothing(department):
    pool = crowded(department, RequestCpus=5)
    pool.finish("1.0")
    assert (len(pool.runs), reserved(pool)) == (4, [])


@pytest.mark.parametrize("action", ["remove", "hold"])
def test_the_room_is_given_back_when_the_job_goes(department, action):
    pool = crowded(department)
    pool.finish("1.0", "1.1")
    assert len(pool.runs) == 2
    pool.act(action, ids("2"))
    pool.wait(1)
    assert (len(pool.runs), reserved(pool)) == (4, [])


def test_one_machine_drains_and_another_that_fits_first_is_taken(department):
    pool = crowded(department, machines="ab")
    pool.finish("1.0", "1.4")
    assert (len(pool.runs), reserved(pool)) == (7, ["a"])
    pool.join("c", cpus=4)
    assert (len(pool.runs), reserved(pool), pool.run_of("2.0").host.name) == (9, [], "c")


def test_the_reservation_moves_to_a_machine_that_is_nearer_to_fitting(department):
    pool = department()
    pool.join("a", cpus=4)
    pool.submit(4, "small")
    pool.join("b", cpus=4)
    pool.submit(2, "small", RequestCpus=[3, 1])
    pool.submit(50, "small")
    pool.submit(1, "large", RequestCpus=4)
    pool.finish("1.0")
    assert reserved(pool) == ["a"]
    pool.finish("2.0")
    assert (reserved(pool), len(pool.state.machines["a"].runs)) == (["b"], 4)


def test_a_machine_that_never_empties_is_not_the_only_hope(department):
    pool = crowded(department, machines="ab")
    pool.finish("1.0", "1.1", "1.2")
    pool.wait(601)
    pool.finish("1.4", "1.5", "1.6", "1.7")
    assert pool.run_of("2.0").host.name == "b"


def test_room_that_the_large_job_does_not_need_stays_in_use(department):
    pool = department()
    pool.join(cpus=8, memory=8192, custom=(("gpus", 1),))
    pool.submit(2, "gpu", RequestGPUs=1)
    pool.submit(50, "gpu")
    assert (len(pool.runs), reserved(pool)) == (7, ["node"])


def test_small_jobs_do_not_starve_a_large_one_of_their_groups_quota(department):
    pool = department("GROUP_NAMES = g; GROUP_QUOTA_g = 4")
    pool.join(cpus=16, memory=8192)
    pool.submit(100, AccountingGroup='"g.small"')
    pool.submit(1, AccountingGroup='"g.large"', RequestCpus=3)
    assert "quota of group g (4 of 4 CPUs in use)" in pool.obstacle("2.0").sentence
    pool.finish("1.0", "1.1", "1.2")
    assert pool.running == ["1.3", "2.0"]


def hogged(department, config, hog=(), **machine):
    pool = department(config)
    pool.join(cpus=4, **machine)
    userprio.edit(pool.state, EditShare("setprio", "hog", 4))
    pool.submit(20, "hog", JobPrio=9, **dict(hog))
    pool.submit(1, "new", RequestCpus=2, Lab=1)
    pool.wait(1)
    return pool


BY_PRIORITY = "PREEMPTION_REQUIREMENTS = RemoteUserPrio > 1.2 * SubmitterUserPrio"
BY_RANK = {"Rank": "TARGET.Lab =?= 1"}


@pytest.mark.parametrize(
    ("config", "machine", "victims"),
    [
        ("", {}, 0),
        ("", BY_RANK, 0),
        (BY_PRIORITY, {}, 2),
        (f"{BY_PRIORITY}; NEGOTIATOR_CONSIDER_PREEMPTION = false", {}, 0),
        (f"{BY_PRIORITY} && TotalJobRunTime > 3600", {}, 0),
        (f"{BY_PRIORITY} && TARGET.Lab == 1", {}, 2),
        (BY_PRIORITY, {"Rank": 'Owner == "hog"'}, 0),
        ("NEGOTIATOR_CONSIDER_PREEMPTION = true", {}, 0),
        ("NEGOTIATOR_CONSIDER_PREEMPTION = true", BY_RANK, 2),
    ],
)
def test_preemption_takes_only_what_is_needed_and_only_if_asked_to(department, config, machine, victims):
    pool = hogged(department, config, **machine)
    pool.wait(1)
    assert len(pool.stopping) == victims
    for run in pool.stopping:
        pool.end(run, Cause.STOPPED)
    assert ("2.0" in pool.running) is bool(victims)
    pool.wait(1)
    assert (pool.stopping, pool.account("hog").load + pool.account("new").load) == ([], 4)


@pytest.mark.parametrize(
    ("asked", "seconds"),
    [({}, 100), ({"MaxJobRetirementTime": 30}, 30), ({"MaxJobRetirementTime": 900}, 100)],
)
def test_a_job_may_only_shorten_its_retirement(department, asked, seconds):
    pool = hogged(department, BY_PRIORITY, asked, MaxJobRetirementTime=100)
    pool.wait(seconds - 2)
    assert pool.stopping == []
    pool.wait(1)
    assert len(pool.stopping) == 2
