"""Parallel jobs in the core: how they get room, and what each node's end means."""

import pytest

from kuntur.core import analysis
from kuntur.core.sharing import SharingRules
from kuntur.protocol import joblog, link
from kuntur.protocol.courier import Saved
from kuntur.protocol.joblog import Exit
from kuntur.protocol.jobs import NODE_MARK, JobBlock
from kuntur.protocol.link import Cause, Fate, Hold
from tests.core.bench import PLAIN, ids
from tests.core.stage import LOGGED

TRANSFERS = {"ShouldTransferFiles": '"YES"'}


def gang(stage, nodes, owner="ana", **attributes):
    cluster = stage.submit(owner=owner, JobUniverse=11, MinHosts=nodes, **LOGGED, **attributes)
    stage.settle()
    return cluster


def members(stage, cluster=1):
    return [run for run in stage.runs if run.cluster == cluster]


def set_going(stage, cluster=1):
    nodes = members(stage, cluster)
    for run in nodes:
        stage.tell(stage.state.machines[run.host.life], link.Ready(run.id))
    for run in nodes:
        stage.execute(run)
    return nodes


def stopped(stage, run):
    execution = link.Execution("/scratch", 0.0, link.Usage())
    exit = Exit(15, by_signal=True) if run.fate is Fate.FINISHED else None
    stage.tell(stage.state.machines[run.host.life], link.Ended(run.id, Cause.STOPPED, 0, execution, exit))
    stage.settle()


def outcomes(stage):
    return [
        (end.node, end.outcome, end.failed)
        for end in sorted(stage.history()[0].gang.ends, key=lambda end: end.node)
    ]


def test_no_node_begins_before_all_have_staged(stage):
    machine = stage.join(cpus=3)
    gang(stage, 3, Out=f'"out.{NODE_MARK}"', Err='"err"')
    starts = stage.sent(link.Start)
    assert [
        (start.waits, start.environment["_CONDOR_PROCNO"], start.ad["Out"], start.ad["Err"])
        for start in starts
    ] == [
        (True, "0", '"out.0"', '"err"'),
        (True, "1", '"out.1"', '"err.1"'),
        (True, "2", '"out.2"', '"err.2"'),
    ]
    for run in (1, 3, 3):
        stage.tell(machine, link.Ready(run))
    assert stage.sent(link.Go) == []
    stage.tell(machine, link.Ready(2))
    assert len(stage.sent(link.Go)) == 3
    stage.tell(machine, link.Ready(2))

    assert stage.sent(link.Go) == [link.Go(2)]


def test_queue_statements_make_one_gang_of_unlike_nodes(stage):
    stage.join("big", cpus=4)
    stage.join("small", cpus=2, Colour='"red"')
    blocks = [JobBlock(0, 1, ad={"MinHosts": "2"}), JobBlock(1, 1, ad={"MinHosts": "1", "RequestCpus": "4"})]
    stage.submit_blocks(PLAIN | LOGGED | {"JobUniverse": "11"}, blocks)

    assert [(run.node, run.proc, run.host.name) for run in stage.runs] == [
        (0, 0, "small"),
        (1, 0, "small"),
        (2, 1, "big"),
    ]
    for run in set_going(stage):
        stage.exit(run)
    assert [(span.start, span.status) for span in stage.history()] == [(0, 4), (1, 4)]
    assert (stage.story().count("Terminated"), stage.story().count("NodeTerminated")) == (2, 3)


def test_the_job_ends_with_node_0_and_tells_the_truth_of_the_others(stage):
    stage.join(cpus=4)
    gang(stage, 4, **TRANSFERS)
    first, failing, slow, late = stage.runs
    for run in stage.runs:
        stage.tell(stage.state.machines["node"], link.Ready(run.id))
    for run in (first, failing, slow):
        stage.execute(run)
    stage.exit(failing, 7)
    stage.exit(first)
    stage.wait(4)
    stage.execute(late)
    assert stage.sent(link.Stop) == []
    stage.wait(2)
    assert {(order.run, order.fate) for order in stage.sent(link.Stop)} == {(slow.id, Fate.FINISHED)}
    stopped(stage, slow)
    stage.exit(late)
    assert stage.state.machines["node"].taken.cpus == 0
    assert {order.run for order in stage.sent(link.Deliver)} >= {slow.id, late.id}
    for run in (first, failing, late):
        stage.deliver(run)
    assert stage.values("1", "JobStatus", "FailedNodes") == [(2, "1")]
    stage.deliver(slow, missing=Hold("without writing result", 12))

    assert outcomes(stage) == [
        (0, "exited with code 0", False),
        (1, "exited with code 7", True),
        (2, "was stopped because node 0 exited, without writing result", False),
        (3, "exited with code 0", False),
    ]
    assert (stage.history()[0].exit, stage.story()[-3:]) == (
        Exit(0),
        ["NodeTerminated", "Remark", "Terminated"],
    )


def test_wait_for_all_stops_nobody(stage):
    stage.join(cpus=2)
    gang(stage, 2, ParallelShutdownPolicy='"WAIT_FOR_ALL"')
    first, second = set_going(stage)
    stage.exit(first, 3)
    stage.wait(100, step=5)
    assert stage.sent(link.Stop) == []
    stage.exit(second)

    assert stage.history()[0].exit == Exit(3)


@pytest.mark.parametrize(("code", "restarts"), [(None, True), (1, True), (0, False)])
def test_a_lost_node_restarts_the_gang_unless_node_0_had_succeeded(stage, code, restarts):
    stage.join("a", cpus=2)
    stage.join("b")
    gang(stage, 3)
    first, _, lost = set_going(stage)
    if code is not None:
        stage.exit(first, code)
    stage.fail(lost, Cause.KEEPER_LOST)
    stage.wait(6)
    assert [run.id for run in stage.runs] == [1, 2][code is not None :], "nothing starts until all are fenced"
    for run in stage.runs:
        stopped(stage, run)

    if restarts:
        assert [run.id for run in stage.runs] == [4, 5, 6]
        assert stage.values("1", "VacateReason")[0].startswith("Node 2 was lost")
    else:
        assert [(node, failed) for node, _, failed in outcomes(stage)] == [(0, False), (1, False), (2, True)]
    assert stage.story().count("NodeTerminated") == 3


def test_a_node_that_cannot_start_holds_the_job_once_the_others_have_stopped(stage):
    stage.join(cpus=2)
    gang(stage, 2)
    first, second = stage.runs
    stage.fail(second, Cause.COULD_NOT_START, Hold("no such input", 13, 2))
    stopped(stage, first)

    assert stage.values("1", "HoldReason", "HoldReasonCode") == [
        ("Node 1 on node could not start: no such input", 13)
    ]


def test_results_that_cannot_be_delivered_wait_for_a_release_and_nothing_reruns(stage):
    stage.join(cpus=2)
    gang(stage, 2, ParallelShutdownPolicy='"WAIT_FOR_ALL"', **TRANSFERS)
    first, second = set_going(stage)
    stage.exit(second)
    stage.deliver(second, failure=Hold("disk full", 12, 28))
    assert stage.values("1", "JobStatus") == [2]
    stage.exit(first)
    stage.deliver(first)
    assert stage.values("1", "HoldReason")[0].startswith("Node 1 exited with code 0, but its results")
    stage.act("release", ids("1"))
    stage.deliver(second)

    assert (stage.history()[0].status, stage.state.counters.run) == (4, 2)


@pytest.mark.parametrize(("action", "last"), [("remove", "Aborted"), ("hold", "Held"), ("vacate", "Evicted")])
def test_an_action_on_any_proc_ends_every_node(stage, action, last):
    stage.join(cpus=4)
    stage.submit(2, JobUniverse=11, MinHosts=2, **LOGGED)
    nodes = set_going(stage)
    stage.act(action, ids("1.1"))
    assert len(stage.sent(link.Stop)) == 4
    for run in nodes:
        assert last not in stage.story()
        stopped(stage, run)

    assert (stage.story()[-2:], stage.story().count("NodeTerminated")) == ([last] * 2, 4)
    remarks = [event.text for event in stage.events if isinstance(event, joblog.Remark)]
    assert all(("condor_rm" in text) == (action == "remove") for text in remarks)


def test_forcex_frees_the_queue_but_not_the_slots(stage):
    machine = stage.join(cpus=2)
    gang(stage, 2)
    nodes = set_going(stage)
    for action in ("remove", "force_remove"):
        stage.act(action, ids("1"))
    stage.restart()
    machine = stage.state.machines["node"]
    assert (stage.state.queue.clusters, machine.taken.cpus, stage.story().count("NodeTerminated")) == (
        {},
        2,
        2,
    )
    stage.join(cpus=2)
    for run in nodes:
        stopped(stage, run)

    assert (stage.runs, machine.taken.cpus) == ([], 0)


def test_nodes_that_checkpoint_in_step_resume_from_the_same_step(stage):
    stage.join(cpus=2)
    gang(stage, 2, WantFTOnCheckpoint="true", **TRANSFERS)
    first, second = set_going(stage)
    for run, number in ((first, 1), (second, 1), (first, 2), (second, 2), (first, 3)):
        stage.hear(Saved(run.id, number, 1))
    stage.fail(second, Cause.LEASE_EXPIRED)
    stage.sent(link.Start)
    stopped(stage, first)

    assert [start.resumes for start in stage.sent(link.Start)] == [True, True]
    span = stage.state.queue.at_or_after(1, 0)
    assert sorted((kept.node, kept.number) for kept in span.checkpoints) == [(0, 2), (1, 1), (1, 2)]


def test_two_gangs_that_each_need_most_of_the_pool_take_turns(stage):
    for name in "abc":
        stage.join(name)
    stage.submit(3)
    gang(stage, 2)
    gang(stage, 2, owner="ben")
    order = []
    while stage.runs:
        run = stage.runs[0]
        order.append(run.cluster)
        stage.exit(run)

    assert order in ([1, 1, 1, 2, 2, 3, 3], [1, 1, 1, 3, 3, 2, 2])


@pytest.mark.parametrize("owner", ["ana", "ben"])
def test_a_stream_of_serial_jobs_does_not_starve_a_gang(stage, owner):
    for name in "abcd":
        stage.join(name, cpus=2)
    stage.submit(8)
    gang(stage, 3, owner=owner, RequestCpus=2)
    stage.submit(1000)
    for _ in range(12):
        if members(stage, 2):
            break
        stage.wait(1)
        stage.exit(stage.runs[0])

    assert len(members(stage, 2)) == 3
    assert stage.state.matchmaker.market.reservations.for_gang == {}


def test_a_stream_of_gangs_does_not_starve_serial_jobs(stage):
    stage.join(cpus=4)
    for _ in range(6):
        gang(stage, 4)
    stage.submit(owner="ben")
    for _ in range(2):
        stage.wait(60, step=5)
        for run in stage.runs:
            stage.exit(run)

    assert "7.0" in stage.started


def test_only_jobs_that_end_in_time_backfill(stage):
    stage.join(cpus=3)
    stage.submit(AllowedJobDuration=1000)
    gang(stage, 3)
    stage.submit()
    stage.submit(AllowedJobDuration=1500)
    stage.submit(10, AllowedJobDuration=400)
    assert stage.started == ["1.0", "5.0", "5.1"]
    for _ in range(2):
        stage.wait(350, step=5)
        for run in members(stage, 5):
            stage.exit(run)
    assert stage.started[3:] == ["5.2", "5.3"]
    stage.exit(stage.runs[0])

    assert len(members(stage, 2)) == 3


def test_a_reservation_goes_with_its_gang(stage):
    stage.join(cpus=2)
    stage.submit()
    gang(stage, 2)
    stage.submit()
    assert (
        "being kept for it"
        in analysis.obstacle(stage.state, stage.state.queue.job(stage.state.queue.at_or_after(2, 0))).sentence
    )
    stage.act("hold", ids("2"))

    assert stage.started == ["1.0", "3.0"]


def test_a_gang_that_can_never_fit_is_told_so_and_blocks_nobody(stage):
    stage.join("a", cpus=2, ParallelSchedulingGroup='"east"')
    stage.join("b", cpus=2, ParallelSchedulingGroup='"west"')
    gang(stage, 3, WantParallelSchedulingGroups="true")
    gang(stage, 2, WantParallelSchedulingGroups="true")
    stage.submit(2)

    assert analysis.unmatched(stage.state, [1]) == (
        1,
        "job 1.0 needs 3 nodes at once, and even an empty pool has room for 2 "
        "within one ParallelSchedulingGroup",
    )
    assert ({run.host.name for run in members(stage, 2)}, len(members(stage, 3))) == ({"a"}, 2)


def test_each_node_counts_against_a_limit(stage):
    stage.configure(sharing=SharingRules(limits={"matlab": 3}))
    stage.join(cpus=4)
    for _ in range(2):
        gang(stage, 2, ConcurrencyLimits='"matlab"')
    assert {run.cluster for run in stage.runs} == {1}
    for run in stage.runs:
        stage.exit(run)

    assert len(members(stage, 2)) == 2


@pytest.mark.parametrize("named", [{}, {"Scheduler": '"DedicatedScheduler@old.example"'}])
def test_a_dedicated_machine_takes_parallel_jobs_only(stage, named):
    ours = '"DedicatedScheduler@head"'
    stage.join(cpus=3, DedicatedScheduler=ours, Start=f"Scheduler =?= {ours}")
    stage.submit()
    gang(stage, 2, **named)

    assert [run.cluster for run in stage.runs] == [2, 2]
    assert stage.values("2", "Scheduler") == ["DedicatedScheduler@pool.example"]
