"""Very short jobs are queued ahead on a worker, and nobody can tell but by the speed."""

import pytest
from msgspec.structs import replace

from kuntur.core import deck, drain, scheduler, story, worker
from kuntur.core.clock import Now
from kuntur.core.sharing import SharingRules
from kuntur.core.state import Send
from kuntur.protocol import joblog, link
from kuntur.protocol.jobs import Status
from kuntur.protocol.records import Checkpoint
from tests.core.bench import ids
from tests.core.worker_rig import RUN, SIZE, Rig

LOG = '"/job.log"'


def join(bench, **size):
    machine = bench.join(**size)
    machine.has_deck = True
    return machine


def finish(bench, machine, count=1):
    for _ in range(count):
        bench.end(machine.slots[1])


def waiting(bench):
    return [run for run in bench.runs if run.after]


def orders(bench, kind):
    sent = (order for effect in bench.effects if isinstance(effect, Send) for order in effect.orders.items)
    return [order for order in sent if isinstance(order, kind)]


def differences(one, other):
    return {name for name in one | other if one.get(name) != other.get(name)}


def give_back(bench, machine, run, cause=link.Cause.RETURNED):
    bench._report(machine.link, link.Ended(run.id, cause))


@pytest.fixture
def machine(bench):
    """With one slot, that has run three jobs of 100. 1.3 runs, and 1.4 to 1.6 are on deck."""
    machine = join(bench)
    bench.submit(100, UserLog=LOG)
    finish(bench, machine, 3)
    assert [run.proc for run in waiting(bench)] == [4, 5, 6]
    bench.events.clear()
    return machine


def test_a_job_on_deck_is_idle_and_holds_nothing(bench, machine):
    finish(bench, machine, 30)
    assert len(waiting(bench)) == deck.RUNS_MAX
    assert +bench.state.queue.totals == {Status.RUNNING: 1, Status.IDLE: 66}
    assert machine.taken.cpus == bench.state.matchmaker.market.accounts["ana"].in_use == 1
    assert len(list(machine.slot_ads(bench.now.wall))) == 2
    bench.finish_all()
    assert bench.started == [f"1.{proc}" for proc in range(100)]


def test_its_program_sees_the_ad_of_a_running_job(bench, machine):
    plain, ahead = (order.ad for order in orders(bench, link.Start)[1:3])
    assert differences(plain, ahead) == {"ProcId", "GlobalJobId"}


def test_a_returned_job_keeps_its_place_and_has_no_mark(bench, machine):
    for run in waiting(bench):
        give_back(bench, machine, run)
    assert bench.events == []
    returned, untouched = bench.ads(ids("1.4", "1.7"))
    assert differences(returned, untouched) == {"ProcId", "GlobalJobId"}
    assert [run.proc for run in bench.join("other", cpus=4).runs.values()] == [4, 5, 6, 7]


def test_a_failure_takes_the_line_back_at_once(bench, machine):
    bench.end(machine.slots[1], code=1)
    assert [(run.proc, run.after) for run in bench.runs] == [(4, 0)]
    assert not any(isinstance(event, joblog.JobEvicted) for event in bench.events)


@pytest.mark.parametrize(("action", "event"), [("hold", joblog.JobHeld), ("remove", joblog.JobAborted)])
def test_it_is_held_or_removed_like_any_idle_job(bench, machine, action, event):
    run = waiting(bench)[0]
    bench.act(action, ids("1.4"))
    assert [order.run for order in orders(bench, link.Stop)] == [run.id]
    give_back(bench, machine, run, link.Cause.STOPPED)
    assert list(map(type, bench.events)) == [event]


def test_those_that_had_finished_when_a_drain_reached_them_do_not_run_again(bench, machine):
    line = bench.runs
    drain.drain_machine(bench.state, machine)
    for run in line:
        bench.end(run)
    assert list(map(type, bench.events)).count(joblog.JobTerminated) == len(line)
    assert +bench.state.queue.totals == {Status.IDLE: 93}


def test_its_story_has_no_run_yet(bench, machine):
    (submitted,) = story.tell(bench.state.queue.job_of(waiting(bench)[0]), bench.now)
    assert submitted.startswith("Submitted")


def test_an_edit_recalls_it_and_stops_nothing(bench, machine):
    run = waiting(bench)[-1]
    bench.act("edit", ids("1.3", "1.6"), edits={"Args": '"new"'})
    assert orders(bench, link.Recall | link.Stop) == [link.Recall(run.id)]


@pytest.mark.parametrize("rival", [{"owner": "bo"}, {"JobPrio": 1}])
def test_no_more_go_on_deck_once_another_job_has_a_claim(bench, machine, rival):
    bench.submit(**rival)
    finish(bench, machine, 4)
    assert waiting(bench) == []


def test_a_job_that_fits_nowhere_is_no_rival(bench, machine):
    bench.submit(owner="bo", Requirements="false")
    finish(bench, machine)
    assert len(waiting(bench)) == 4


@pytest.mark.parametrize("special", [{"ConcurrencyLimits": '"seat"'}, {"Args": '"$$(Name)"'}])
def test_only_plain_jobs_go_on_deck(bench, special):
    scheduler.reconfigure(bench.state, replace(bench.settings, sharing=SharingRules({"seat": 5})))
    machine = join(bench)
    bench.submit(10, **special)
    finish(bench, machine, 3)
    assert waiting(bench) == []


def test_a_job_with_files_tells_of_its_inputs_only_when_its_turn_comes(bench):
    machine = join(bench)
    bench.submit(10, UserLog=LOG, ShouldTransferFiles='"YES"')
    finish(bench, machine, 3)
    assert [order.ticket is not None for order in orders(bench, link.Start) if order.after] == [True] * 5
    assert "TransferringInput" not in bench.ads(ids("1.4"))[0]
    finish(bench, machine)
    for run in waiting(bench):
        give_back(bench, machine, run)
    transfers = [event for event in bench.events if isinstance(event, joblog.FileTransfer)]
    assert [event.finished for event in transfers if not event.output] == [False, True] * 4 + [False]


def test_none_go_on_deck_behind_short_jobs_whose_inputs_are_slow(bench):
    machine = join(bench)
    bench.submit(10, ShouldTransferFiles='"YES"')
    for _ in range(3):
        bench.now = Now(bench.now.wall + deck.WORK_SECONDS, bench.now.steady + deck.WORK_SECONDS)
        finish(bench, machine)
    assert waiting(bench) == []


def test_a_job_with_a_checkpoint_does_not_go_on_deck(bench):
    machine = join(bench)
    cluster = bench.submit(10, ShouldTransferFiles='"YES"')
    bench.state.queue.at_or_after(cluster, 1).checkpoints = (Checkpoint(1, 1, 0, 0),)
    finish(bench, machine, 3)
    assert waiting(bench) == []


def test_an_older_worker_gets_none(bench):
    machine = bench.join()
    bench.submit(10)
    finish(bench, machine, 3)
    assert waiting(bench) == []


def test_a_restarted_scheduler_knows_the_line(bench, machine):
    bench.restart()
    (machine,) = bench.state.machines.values()
    assert [run.proc for run in machine.on_deck[1]] == [4, 5, 6]
    assert machine.taken.cpus == 1


@pytest.fixture
def rig():
    """A worker with two runs on deck behind the one that it has begun."""
    rig = Rig().start(ticket=None)
    rig.order(*(link.Start(run, "user", 1, SIZE, {}, None, 2400, 0, after=run - 1) for run in (2, 3)))
    rig.seen.clear()
    rig.gathers = True
    return rig


def ended(rig):
    return [(report.run, report.cause) for report in rig.all(link.Ended)]


@pytest.mark.parametrize("is_short", [False, True])
def test_a_start_is_reported_after_a_moment_unless_the_end_comes_first(is_short):
    rig = Rig()
    rig.gathers = True
    rig.start()
    assert rig.all(link.Running) == [] and rig.worker.is_gathering
    rig.gone(0) if is_short else rig.worker.on_gathered()
    rig.settle()
    reports = rig.all(link.Running | link.Ended)
    assert [type(report) for report in reports] == [link.Ended if is_short else link.Running]


def test_a_worker_goes_straight_on_and_gathers_its_reports(rig):
    rig.gone(0)
    assert [effect.order.run for effect in rig.all(worker.Prepare)] == [2]
    assert ended(rig) == []
    rig.worker.on_gathered()
    rig.settle()
    assert ended(rig) == [(RUN, link.Cause.EXITED)]


@pytest.mark.parametrize(
    "event", [lambda rig: rig.wait(link.DECK_SECONDS), lambda rig: rig.order(link.Recall(2))]
)
def test_a_worker_returns_the_line_behind_a_run_that_goes_on(rig, event):
    event(rig)
    assert ended(rig) == [(2, link.Cause.RETURNED), (3, link.Cause.RETURNED)]
    assert rig.all(worker.Prepare) == []
