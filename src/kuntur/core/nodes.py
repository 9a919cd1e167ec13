"""The record of each node of a parallel job: what it is told, and how it really ended."""

from kuntur.core import spool, values, wording
from kuntur.core.job import Job
from kuntur.core.job_attributes import node_outcomes
from kuntur.core.queue import succeeded
from kuntur.core.state import State, Timer
from kuntur.protocol import joblog
from kuntur.protocol.jobs import Status
from kuntur.protocol.link import Fate, Hold, Usage
from kuntur.protocol.records import Gang, NodeEnd, Phase, Run, Span
from kuntur.protocol.signals import Signal

OUTCOME_LENGTH_MAX = 300
FINISHED = "node 0 exited"
NOT_KEPT = "; its outputs were not kept"
_KILLED = joblog.Exit(Signal.SIGKILL.value, by_signal=True)


def leader(state: State, cluster: int) -> Span:
    span = state.queue.at_or_after(cluster, 0)
    assert span is not None and span.cluster == cluster
    return span


def changing(state: State, cluster: int) -> Gang:
    """The gang's record, which will be stored and looked at again."""
    span = leader(state, cluster)
    assert span.gang is not None
    state.queue.touch(span)
    state.restless_gangs[cluster] = None
    return span.gang


def shared_folder(state: State, cluster: int) -> bytes:
    """Each start has its own, so that no node reads what an earlier start's nodes left there."""
    gang = leader(state, cluster).gang
    assert gang is not None
    return b"%s/start-%d" % (spool.folder(state.settings.spool, cluster), gang.first_run)


def environment(state: State, run: Run) -> dict[str, str]:
    gang = leader(state, run.cluster).gang
    assert gang is not None
    return {
        "_CONDOR_PROCNO": str(run.node),
        "_CONDOR_NPROCS": str(len(gang.slots)),
        "_CONDOR_REMOTE_SPOOL_DIR": values.readable(shared_folder(state, run.cluster)),
    }


def peaks(known: Usage | None, usage: Usage) -> Usage:
    if known is None:
        return usage
    return Usage(*(max(getattr(known, name), getattr(usage, name)) for name in Usage.__struct_fields__))


def waits_for_all(state: State, cluster: int) -> bool:
    job = state.queue.job(leader(state, cluster))
    return values.string(job, "parallelshutdownpolicy").upper() == "WAIT_FOR_ALL"


def has_done_its_work(state: State, cluster: int) -> bool:
    """Whether node 0 has succeeded, and the job ends with it. Then nothing is gained by starting again."""
    span = leader(state, cluster)
    is_success = span.gang is not None and succeeded(state.queue.job(span), span.gang.exit)
    return is_success and not waits_for_all(state, cluster)


def is_spare(state: State, run: Run) -> bool:
    """Whether the job will end as it is, whatever becomes of this node."""
    return run.fate is Fate.FINISHED or (run.node != 0 and has_done_its_work(state, run.cluster))


def begin_grace(state: State, run: Run) -> None:
    """A node that begins after node 0 has exited gets its whole grace too, so that it loses no output."""
    if run.phase is Phase.EXECUTING and state.queue.job_of(run):
        gang = leader(state, run.cluster).gang
        if gang and gang.exited is not None and not waits_for_all(state, run.cluster):
            state.set_timer(state.now.steady + state.settings.gang_grace_seconds, Timer.GANG, str(run.id))


def note_execution(state: State, job: Job, run: Run, event: joblog.JobExecuting) -> None:
    assert run.node is not None and run.executed is not None
    state.log(job, joblog.NodeExecuting(run.node, event))
    begin_grace(state, run)
    if (gang := changing(state, run.cluster)).executed is None:
        gang.executed = run.executed
        for span in state.queue.procs_of(run.cluster):
            span.starts += 1
            span.executing_since = int(run.executed)
            state.queue.touch(span)
            state.log(state.queue.job(span), joblog.JobExecuting("MPI_job", "", "", {}))


def why_stopped(run: Run) -> str:
    if run.stop_reason == FINISHED:
        return f"was stopped because {FINISHED}"
    return f"was stopped: {run.stop_reason or 'its worker stopped it'}"


def end_as_it_exited(state: State, job: Job, run: Run, addition: str = "") -> None:
    assert run.exit is not None
    if run.was_stopped:
        note_end(state, job, run, why_stopped(run), addition, failed=False)
    else:
        note_end(state, job, run, wording.outcome(run.exit), addition, failed=not succeeded(job, run.exit))


def note_end(state: State, job: Job, run: Run, outcome: str, addition: str = "", *, failed: bool) -> None:
    """Every node gets an end event. It cannot say why, so a remark follows unless the node plainly exited."""
    assert run.node is not None
    gang = changing(state, run.cluster)
    text = outcome[:OUTCOME_LENGTH_MAX] + addition[:OUTCOME_LENGTH_MAX]
    end = NodeEnd(run.node, run.proc, text, run.exit, failed)
    gang.ends.append(end)
    if failed:
        state.chronicle.note_failure(run, f"Node {run.node} {text}", state.now)
    sent = run.manifest.size if run.manifest else 0
    state.log(
        job,
        joblog.NodeTerminated(run.node, run.exit or _KILLED, run.usage.cpu, sent, run.usage.bytes_received),
    )
    if run.exit is None or text != wording.outcome(run.exit):
        state.log(job, joblog.Remark(*node_outcomes(Gang(0, 0, gang.slots, ends=[end]))))


def note_loss(state: State, job: Job, run: Run, cause: Hold) -> None:
    """The node or its results are gone, through no doing of its own or of its gang's."""
    gang, reason = changing(state, run.cluster), cause.reason[:1].lower() + cause.reason[1:]
    # A job that was being stopped anyway loses nothing by this.
    is_harmless = gang.setback is not None
    note_end(state, job, run, f"was lost with its machine: {reason}", failed=not is_harmless)
    # A held job cannot complete. Its owner still expects the results, so it will start again.
    is_held = leader(state, run.cluster).status is Status.HELD
    if is_held or run.node == 0 or not has_done_its_work(state, run.cluster):
        gang.setback = gang.setback or Hold(f"Node {run.node} was lost: {reason}"[:2000], cause.code)
