"""Parallel jobs that meet a second trouble amid the first."""

import pytest

from kuntur.core.clock import Now
from kuntur.core.drain import drain_machine
from kuntur.protocol import link
from kuntur.protocol.courier import Manifest, Published, Staged
from kuntur.protocol.joblog import Exit, NodeTerminated
from kuntur.protocol.link import Cause, Fate, Stall
from tests.core.bench import ids
from tests.core.test_gangs import TRANSFERS, gang, outcomes, set_going
from tests.core.worker_rig import RUN, Rig

BY_SIGTERM = Exit(15, by_signal=True)


@pytest.fixture
def pair(stage):
    """Two running nodes, each on its own machine."""
    stage.join("a")
    stage.join("b")
    gang(stage, 2, **TRANSFERS)
    return set_going(stage)


def report_stop(stage, run, exit):
    stage.tell(stage.state.machines[run.host.life], link.Ended(run.id, Cause.STOPPED, exit=exit))
    stage.settle()


def report_doom(stage, run):
    stall = Stall(b"/nfs/a/program", b"/nfs/a", 9, run.id, doomed=True)
    stage.tell(stage.state.machines[run.host.life], link.Renew(0.0, [run.id], stalls=[stall]))
    stage.settle()


@pytest.mark.parametrize("jump", [-3600, 3600])
def test_setting_the_clock_does_not_change_the_grace(stage, pair, jump):
    stage.exit(pair[0])
    stage.now = Now(stage.now.wall + jump, stage.now.steady)
    stage.deliver(pair[0])
    stage.wait(4)
    assert stage.sent(link.Stop) == []
    stage.wait(1)

    assert link.Stop(pair[1].id, True, Fate.FINISHED) in stage.sent(link.Stop)


def test_the_grace_ends_after_a_restart_too(stage, pair):
    stage.exit(pair[0])
    stage.restart()
    stage.now = Now(stage.now.wall + 6, stage.now.steady + 6)
    stage.settle()

    assert stage.state.runs[pair[1].id].fate is Fate.FINISHED


def test_a_node_that_is_drained_after_node_0_has_succeeded_delivers(stage, pair):
    stage.exit(pair[0])
    drain_machine(stage.state, stage.state.machines[pair[1].host.life])
    report_stop(stage, pair[1], BY_SIGTERM)
    assert link.Deliver(pair[1].id, 1) in stage.sent(link.Deliver)
    for run in pair:
        stage.deliver(run)

    assert outcomes(stage)[1] == (1, "was stopped: The machine is being drained", False)


def test_a_straggler_whose_result_is_gone_does_not_rerun_a_failed_job(stage, pair):
    stage.exit(pair[0], 3)
    stage.deliver(pair[0])
    stage.wait(6)
    report_stop(stage, pair[1], None)

    assert outcomes(stage)[1] == (1, "was stopped because node 0 exited; its outputs were not kept", False)


def test_the_end_event_of_a_vacated_node_has_its_real_exit(stage, pair):
    stage.act("vacate", ids("1"))
    report_stop(stage, pair[1], BY_SIGTERM)

    assert [event.exit for event in stage.events if isinstance(event, NodeTerminated)] == [BY_SIGTERM]


def test_a_node_that_is_stopped_between_two_launches_still_has_a_result():
    rig = Rig().start(order={"waits": True}, launch=False, SuccessCheckpointExitCode=85)
    rig.order(link.Go(RUN))
    rig.launched()
    rig.can_look = False
    rig.gone(85)
    rig.order(link.Stop(RUN, True, Fate.FINISHED))

    assert rig.last(link.Ended).exit == Exit(85)


@pytest.mark.parametrize("actions", [["remove"], ["remove", "force_remove"]])
def test_a_removed_gang_does_not_wait_for_renames(stage, pair, actions):
    stage.exit(pair[0], 7)
    stage.hear(Staged(pair[0].id, "ana", Manifest([], 0)))
    for action in actions:
        stage.act(action, ids("1"))
    report_stop(stage, pair[1], BY_SIGTERM)
    assert outcomes(stage)[0] == (0, "exited with code 7", True)
    stage.hear(Published(pair[0].id))

    assert stage.runs == []


def test_a_node_that_cannot_die_does_not_keep_the_others_running(stage, pair):
    report_doom(stage, pair[0])

    assert link.Stop(pair[1].id, True) in stage.sent(link.Stop)


def test_a_removed_gang_waits_for_the_nodes_that_can_die(stage, pair):
    stage.act("remove", ids("1"))
    report_doom(stage, pair[0])
    assert stage.values("1", "JobStatus") == [3]
    report_stop(stage, pair[1], BY_SIGTERM)
    report_doom(stage, pair[0])

    assert stage.values("1", "JobStatus") == []


@pytest.mark.parametrize("action", ["hold", "remove"])
def test_a_suspension_ends_in_the_log_when_the_gang_is_stopped(stage, pair, action):
    stage.execute(pair[0], by_policy=True)
    stage.wait(3)
    stage.act(action, ids("1"))

    assert stage.story()[-2:] == ["Suspended", "Unsuspended"]
    assert stage.values("1", "CumulativeSuspensionTime") == [3]


def test_a_held_gang_whose_waiting_results_are_lost_stays_held_and_then_starts_again(stage, pair):
    for run in pair:
        stage.exit(run)
    stage.deliver(pair[0])
    stage.act("hold", ids("1"))
    stage.tell(stage.state.machines[pair[1].host.life], link.Renew(0.0, []))
    assert (stage.values("1", "JobStatus"), stage.runs) == ([5], [])
    stage.act("release", ids("1"))

    assert len(stage.runs) == 2
