import pytest

from kuntur.core import analysis, scheduler, userprio
from kuntur.errors import KunturError
from kuntur.protocol.shares import EditShare
from kuntur.settings.sharing import read_resources, read_sharing
from tests.core.sharing.department import knobs_of


def test_usage_approaches_what_is_in_use_and_decays_by_the_half_life(department):
    pool = department("PRIORITY_HALFLIFE = 100; DEFAULT_PRIO_FACTOR = 10")
    pool.join(cpus=8)
    pool.submit(RequestCpus=8)
    pool.wait(100)
    pool.finish("1.0")
    assert (pool.account("ana").priority, pool.account("ana").share.cpu_seconds) == (42.5, 800)
    pool.wait(100)
    pool.restart()
    assert pool.account("ana").priority == pytest.approx(21.25)


def test_usage_is_not_written_for_each_job(department):
    pool = department()
    pool.join()
    pool.submit(3)
    pool.finish_all()
    assert pool.store.load().shares == {}
    pool.wait(30)
    assert list(pool.store.load().shares) == ["ana"]
    assert scheduler.drain(pool.state, pool.now).changes is None


def test_a_nice_job_comes_last(department):
    pool = department()
    pool.submit(1, AccountingGroup='"nice-user.ana"')
    pool.submit(3)
    pool.join(cpus=2)
    assert pool.finish_all() == ["2.0", "2.1", "2.2", "1.0"]


def test_an_admins_settings_act_at_once_and_last(department):
    pool = department()
    userprio.edit(pool.state, EditShare("setfactor", "bo@pool.example", 3000))
    userprio.edit(pool.state, EditShare("setceiling", "cy", 1))
    for name in ("ana", "bo", "cy"):
        pool.submit(20, name)
    pool.restart()
    pool.join(cpus=9, memory=8192)
    assert [pool.account(name).in_use for name in ("ana", "bo", "cy")] == [6, 2, 1]
    pool.join("more", cpus=1, Start='Owner == "cy"')
    userprio.edit(pool.state, EditShare("delete", "cy"))
    pool.drain()
    assert pool.account("cy").in_use == 2


@pytest.mark.parametrize(
    ("config", "cpus"),
    [
        ("GROUP_QUOTA_A = 6; GROUP_QUOTA_a.b = 2", 2),
        ("GROUP_QUOTA_a = 6; GROUP_QUOTA_a.b = 2; GROUP_ACCEPT_SURPLUS_a.b = true", 6),
        ("GROUP_QUOTA_a = 6; GROUP_QUOTA_a.b = 2; GROUP_ACCEPT_SURPLUS = true", 8),
        ("GROUP_QUOTA_a = 6; GROUP_QUOTA_a.b = 2; GROUP_AUTOREGROUP_a.b = true", 8),
        ("GROUP_QUOTA_DYNAMIC_a = 0.75; GROUP_QUOTA_DYNAMIC_a.b = 0.5", 3),
        ("", 0),
    ],
)
def test_a_group_uses_no_more_than_it_may(department, config, cpus):
    pool = department(f"GROUP_NAMES = a, a.b; {config}")
    pool.submit(20, AccountingGroup='"A.b.ana.smith"')
    pool.join("one", cpus=4)
    pool.join("two", cpus=4)
    assert len(pool.runs) == cpus
    assert analysis.unmatched(pool.state, [1])[0] == (0 if cpus else 20)
    pool.reconfigure("GROUP_NAMES = a; GROUP_QUOTA_a = 7")
    assert len(pool.runs) == max(7, cpus)


def test_resources_are_numbers_or_ids(tmp_path):
    knobs = knobs_of(tmp_path, "MACHINE_RESOURCE_Tape = 2 * 2; machine_resource_GPUs = 0, 1 GPU-7")
    assert read_resources(knobs) == {"Tape": 4, "GPUs": ["0", "1", "GPU-7"]}
    assert knobs.warnings() == []


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("MACHINE_RESOURCE_Cpus = 2", "NUM_CPUS"),
        ("MACHINE_RESOURCE_GPUs = a, a", "twice"),
        ("MACHINE_RESOURCE_GPUs = -1", "0 or more"),
        ("MATLAB_LIMIT = many", "Give a number"),
        ("GROUP_NAMES = a.b", "Add a"),
        ("GROUP_NAMES = a; GROUP_QUOTA_DYNAMIC_a = 40", "fraction"),
        ("GROUP_NAMES = a; GROUP_QUOTA_DYNAMIC_a = 0.4; GROUP_QUOTA_a = 1", "Keep one"),
    ],
)
def test_mistakes_in_the_configuration_are_named(tmp_path, config, words):
    knobs = knobs_of(tmp_path, config)
    with pytest.raises(KunturError, match=words):
        read_resources(knobs), read_sharing(knobs)
