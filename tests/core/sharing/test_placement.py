"""Which machine a job gets, and what it is given there."""

import pytest

from kuntur.classad.engine import quote
from kuntur.core import analysis, support
from kuntur.core.matching import matchmaker
from kuntur.protocol import link
from kuntur.protocol.joblog import Exit
from kuntur.protocol.resources import HEAD_WORKER
from tests.core.bench import ids


def hosts(pool):
    return [run.host.name for run in pool.runs]


@pytest.mark.parametrize(
    ("config", "job", "expected"),
    [
        ("", {}, "bbaa"),
        ("", {"Rank": "Speed"}, "ccca"),
        ("", {"Rank": "Speed * Sign", "Sign": -1}, "bbaa"),
        ("", {"Rank": "TARGET.Cpus"}, "acba"),
        ("NEGOTIATOR_POST_JOB_RANK = Cpus", {}, "acba"),
        ("NEGOTIATOR_PRE_JOB_RANK = -Speed", {"Rank": "Speed"}, "bbaa"),
    ],
)
def test_rank_comes_first_and_then_the_fullest_machine(department, config, job, expected):
    pool = department(config)
    pool.join("a", cpus=3, Speed=2)
    pool.join("b", cpus=2, Speed=1)
    pool.join("c", cpus=3, Speed=3, memory=2048)
    pool.submit(4, **job)
    assert sorted(hosts(pool)) == sorted(expected)
    assert hosts(pool)[0] == expected[0]


def test_a_machine_takes_the_jobs_that_it_prefers_and_attracts_them(department):
    pool = department()
    pool.submit(2, "ana")
    pool.submit(1, "bo", Lab=1)
    pool.join("lab", Rank="TARGET.Lab =?= 1", memory=2048)
    assert pool.finish_all() == ["2.0", "1.0", "1.1"]
    pool.join("other")
    pool.submit(1, "bo", Lab=1)
    assert hosts(pool) == ["lab"]


def test_work_that_one_batch_leaves_is_done_by_the_next(department, monkeypatch):
    monkeypatch.setattr(matchmaker, "TRIES_AT_ONCE", 2)
    pool = department()
    pool.join()
    pool.submit(9, Requirements="ProcId == 8")
    assert pool.started == []
    while pool.state.matchmaker.unsorted:
        pool.drain()
    assert pool.started == ["1.8"]


def states(pool, machine):
    return [(ad["State"], ad["Activity"]) for ad in machine.slot_ads(pool.now.wall)]


@pytest.mark.parametrize("start", ["KeyboardIdle > 900", 'KeyboardIdle > 900 || Owner == "boss"'])
def test_a_desktop_takes_jobs_once_its_owner_has_left(department, start):
    pool = department()
    desk = pool.join("desk", Start=start, conditions={"KeyboardIdle": 3})
    pool.submit()
    assert (pool.started, pool.obstacle("1.0").kind) == ([], "owners")
    assert analysis.unmatched(pool.state, [1]) == (0, "")
    assert states(pool, desk) == [('"Unclaimed"' if "boss" in start else '"Owner"', '"Idle"')]
    pool.renew(desk, KeyboardIdle=901)
    pool.wait(1)
    assert pool.started == ["1.0"]


def test_a_start_that_reads_the_clock_is_followed(department):
    pool = department()
    pool.join(Start=f"time() > {pool.now.wall + 5}")
    pool.submit()
    pool.wait(4)
    assert pool.started == []
    pool.wait(2)
    assert pool.started == ["1.0"]


def test_conditions_cannot_replace_what_the_scheduler_knows(department):
    pool = department()
    lies = {"CPUS": 99, "name": 1, "TotalMemory": 5, "not a name": 1, "Odd": float("nan"), "LoadAvg": 0.5}
    (ad,) = pool.join(conditions=lies).slot_ads(0)
    assert [ad[name] for name in ("Cpus", "Name", "TotalMemory")] == ["1", '"slot1@node"', "1024"]
    assert set(ad) & set(lies) == {"TotalMemory", "LoadAvg"}
    pool.submit(Requirements="TARGET.TotalMemory == 1024 && TARGET.LoadAvg == 0.5")
    assert pool.started == ["1.0"]


def test_slots_show_suspension_and_a_machine_that_is_set_aside(department):
    pool = department()
    machine = pool.join(cpus=2)
    pool.submit()
    pool.runs[0].suspended, machine.set_aside = pool.now.wall, "its disk is full"
    assert states(pool, machine) == [('"Drained"', '"Retiring"'), ('"Claimed"', '"Suspended"')]
    assert next(machine.slot_ads(0))["SetAsideReason"] == '"its disk is full"'
    pool.submit()
    assert "its disk is full" in pool.obstacle("2.0").remedy


def first_match(pool, **attributes):
    machine = pool.join(Arch='"X86"', Quoted=quote('a" + "b'), Up='"../x"', Path='"/opt/x"')
    machine.draining = True
    pool.submit(**attributes)
    machine.draining = False
    pool.state.matchmaker.stir(machine)
    return next(pool.state.matchmaker.matches([machine], pool.now))


def test_dollar_dollar_is_filled_in_as_htcondor_does(department):
    text = "$$(Arch) $$(Nope:dflt) $$([1+Cpus]) $$(Memory) $$(DOLLARDOLLAR) $$(Quoted)"
    match = first_match(
        department(), Args=quote(text), Out='"o.$$(arch)"', Foo=quote('$$([strcat("a",Arch)])')
    )
    found = match.claim.attributes
    assert (match.hold, found["Out"], found["Foo"]) == (None, '"o.X86"', '"aX86"')
    assert found["Args"] == found["MATCH_EXP_Args"] == quote('X86 dflt 2 128 $$ a" + "b')
    assert (found["MATCH_Memory"], found["MATCH_Nope"]) == ("128", '"dflt"')


def test_dollar_dollar_is_found_in_a_later_job_of_a_sweep(department):
    pool = department()
    pool.submit(2, Args=['"plain"', '"$$(Cpus)"'])
    pool.join(cpus=2)
    assert [run.claim.attributes.get("Args") for run in pool.runs] == [None, '"1"']


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"Args": '"$$(Nope)"'}, "Cannot expand $$ expression (Nope)"),
        ({"Args": '"$$([Nope+1])"'}, "Cannot expand $$ expression ([Nope+1])"),
        ({"Args": '"$$([1+])"'}, "Cannot expand $$ expression ([1+])"),
        ({"Out": '"$$(Up)"'}, "only part of a file's name"),
        ({"TransferInput": '"$$([Path])"'}, "only part of a file's name"),
        ({"Cmd": '"$$(Path)"'}, "only part of a file's name"),
        ({"Cmd": '"$$(Path)"', "TransferExecutable": "false"}, None),
    ],
)
def test_what_cannot_be_expanded_holds_the_job(department, job, words):
    hold = first_match(department(), **job).hold
    assert words in hold.reason if words else hold is None


GPUS = {"cpus": 8, "custom": (("gpus", 3),), "MachineResources": '"Cpus GPUs"', "AssignedGPUs": '"a,b,c"'}


def test_ids_go_to_one_run_each_even_after_a_restart(department):
    pool = department()
    pool.join("plain", cpus=8)
    pool.join(**GPUS)
    pool.submit(4, RequestGPUs=[1, 2, 1, 1])
    assert [run.claim.assigned for run in pool.runs] == [{"GPUs": "a"}, {"GPUs": "b,c"}]
    pool.restart()
    machine = pool.join(**GPUS)
    assert [(ad["GPUs"], ad["AssignedGPUs"]) for ad in machine.slot_ads(0)] == [
        ("0", '""'),
        ("1", '"a"'),
        ("2", '"b,c"'),
    ]
    pool.finish("1.1")
    assert sorted(run.claim.assigned["GPUs"] for run in pool.runs) == ["a", "b", "c"]


def test_a_job_is_told_only_its_own_ids(department):
    pool = department()
    pool.join(**GPUS)
    pool.submit(2, RequestGPUs=[1, 0], Args='"$$(AssignedGPUs:none)"')
    assert [run.claim.attributes["Args"] for run in pool.runs] == ['"a"', '"none"']


def test_too_many_of_a_resource_is_explained(department):
    pool = department()
    pool.join(**GPUS)
    pool.submit(RequestGPUs=4)
    assert pool.obstacle("1.0").sentence == "asks for 4 GPUs; the only machine has 3"
    assert "qedit 1.0 RequestGPUs 3" in pool.obstacle("1.0").remedy


def test_large_results_keep_their_disk_until_they_are_delivered(department):
    pool = department()
    machine = pool.join(disk=1 << 20)
    pool.submit(2, RequestDisk=600 << 10, ShouldTransferFiles='"YES"')
    run = pool.runs[0]
    execution = link.Execution("/scratch", 0.0, link.Usage(disk_kib=500 << 10))
    pool._report(
        machine.link, link.Ended(run.id, link.Cause.EXITED, 0.0, execution, Exit(code=0, by_signal=False))
    )
    assert pool.started == ["1.0"]
    pool.act("remove", ids("1.0"))
    assert pool.started == ["1.0", "1.1"]


def test_the_head_runs_local_jobs_and_nothing_else(department, monkeypatch):
    monkeypatch.setattr(support, "VANILLA", "12", raising=False)
    pool = department()
    pool.join("node")
    local = {"JobUniverse": 12, "RequestCpus": 64, "Requirements": 'Arch == "Z80" && ProcId != 1'}
    pool.submit(203, **local)
    assert (pool.started, pool.state.matchmaker.wants_head) == ([], True)
    assert analysis.unmatched(pool.state, [1]) == (0, "")
    pool.submit(3)
    head = pool.join(HEAD_WORKER, cpus=2)
    assert hosts(pool) == ["node"] + [HEAD_WORKER] * 200
    assert (list(head.slot_ads(0)), pool.account("ana").in_use) == ([], 1)
    assert [pool.obstacle(job).kind for job in ("1.1", "1.202", "2.1")] == ["requirements", "head", "busy"]
    pool.finish("1.0")
    assert pool.started[-1] == "1.201"
    pool.act("remove", ids("1"))
    assert not pool.state.matchmaker.wants_head
