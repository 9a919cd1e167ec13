import pytest

from kuntur.core import analysis
from tests.core.bench import ids


@pytest.mark.parametrize(
    ("config", "limits", "running"),
    [
        ("MatLab_Limit = 3", '"MATLAB"', 3),
        ("MATLAB_LIMIT = 3", '"matlab:2"', 1),
        ("MATLAB_LIMIT = 0.3", '"matlab:0.1"', 3),
        ("MATLAB_LIMIT = 3", '"matlab:-1"', 3),
        ("MATLAB_LIMIT = 3; DB_LIMIT = 2", '"matlab, db"', 2),
        ("MATLAB_LIMIT = 0", '"matlab"', 0),
        ("", '"matlab"', 8),
        ("CONCURRENCY_LIMIT_DEFAULT = 4", '"matlab"', 4),
        ("CONCURRENCY_LIMIT_DEFAULT = 4; CONCURRENCY_LIMIT_DEFAULT_BIG = 2", '"big.a"', 2),
        ("CONCURRENCY_LIMIT_DEFAULT_BIG = 2; BIG.A_LIMIT = 5", '"big.a"', 5),
        ("CGROUP_LOW_MEMORY_LIMIT = 0.75 * Memory", '"cgroup_low_memory"', 8),
        ("NET_A_LIMIT = 1; NET_B_LIMIT = 2", 'strcat("net_", TARGET.Network)', 3),
    ],
)
def test_a_limit_is_filled_and_never_exceeded(department, config, limits, running):
    pool = department(config)
    pool.join("a", cpus=4, Network='"a"')
    pool.join("b", cpus=4, Network='"b"')
    pool.submit(12, ConcurrencyLimits=limits)
    assert len(pool.runs) == running
    for run in pool.runs:
        pool.end(run)
    assert len(pool.runs) == min(running, 12 - running)


def test_units_stay_taken_through_a_restart_and_a_forced_removal(department):
    pool = department("X_LIMIT = 1")
    pool.join("a", cpus=2)
    pool.submit(2, ConcurrencyLimits='"x"')
    pool.act("remove", ids("1.0"))
    pool.act("force_remove", ids("1.0"))
    pool.restart()
    pool.join("b", cpus=2)
    assert pool.started == []
    pool.join("a", cpus=2)
    pool.finish("1.0")
    assert pool.started == ["1.1"]


def test_a_freed_unit_starts_a_job_on_another_machine(department):
    pool = department("X_LIMIT = 1")
    pool.join("a")
    pool.join("b")
    pool.submit(2, ConcurrencyLimits='"x"', Requirements=['Machine == "a"', 'Machine == "b"'])
    pool.finish("1.0")
    assert pool.running == ["1.1"]


def waiting_heavy(department):
    pool = department("X_LIMIT = 3")
    pool.join(cpus=8)
    pool.submit(50, "light", ConcurrencyLimits='"x"')
    pool.finish("1.0")
    pool.submit(1, "heavy", ConcurrencyLimits='"x:3"')
    pool.finish("1.1", "1.2")
    return pool


def test_light_jobs_do_not_starve_a_heavy_one(department):
    pool = waiting_heavy(department)
    assert pool.obstacle("2.0").sentence == "is first in line for limit `x` (2 of 3 in use, and it needs 3)"
    assert pool.obstacle("1.6").sentence == "is third in line for limit `x` (2 of 3 in use)"
    pool.finish(*pool.running)
    assert pool.running == ["2.0"]
    pool.finish("2.0")
    assert len(pool.runs) == 3


def test_a_removed_job_gives_up_its_place(department):
    pool = waiting_heavy(department)
    assert len(pool.runs) == 2
    pool.act("remove", ids("2"))
    pool.wait(1)
    assert len(pool.runs) == 3


def test_a_job_whose_machine_has_gone_gives_up_its_place(department):
    pool = department("X_LIMIT = 1")
    pool.join("a")
    rare = pool.join("rare", memory=4096)
    pool.submit(1, "ana", ConcurrencyLimits='"x"')
    pool.submit(1, "bo", ConcurrencyLimits='"x"', RequestMemory=4096)
    pool.submit(1, "cy", ConcurrencyLimits='"x"')
    pool.leave(rare)
    pool.finish("1.0")
    pool.wait(1)
    pool.wait(10)
    assert pool.running == ["3.0"]


def test_a_job_that_can_never_have_its_units_blocks_nobody_and_is_warned_of(department):
    pool = department("X_LIMIT = 2")
    pool.join(cpus=4)
    pool.submit(ConcurrencyLimits='"x:3"')
    pool.submit(ConcurrencyLimits='"x"')
    assert pool.running == ["2.0"]
    assert analysis.unmatched(pool.state, [1]) == (1, "job 1.0 needs 3 of limit `x`, which has only 2")
    pool.reconfigure("X_LIMIT = 4")
    assert pool.running == ["1.0", "2.0"]


def test_priority_orders_one_submitters_jobs_in_the_line(department):
    pool = department("X_LIMIT = 1")
    pool.join(cpus=4)
    pool.submit(2, ConcurrencyLimits='"x"')
    pool.submit(ConcurrencyLimits='"x"', JobPrio=5)
    assert pool.finish_all() == ["1.0", "2.0", "1.1"]
