"""The record of each node of a parallel job: what it is told, and how it really ended."""

import signal

from kuntur.core import spool, values
from kuntur.core.job import Job, node_outcomes
from kuntur.core.queue import succeeded
from kuntur.core.state import State
from kuntur.protocol import joblog
from kuntur.protocol.link import Hold, Usage
from kuntur.protocol.records import Gang, NodeEnd, Run, Span

OUTCOME_LENGTH_MAX = 300
_KILLED = joblog.Exit(signal.SIGKILL.value, by_signal=True)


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


def note_execution(state: State, job: Job, run: Run, event: joblog.JobExecuting) -> None:
    assert run.node is not None and run.executed is not None
    state.log(job, joblog.NodeExecuting(run.node, event))
    if (gang := changing(state, run.cluster)).executed is None:
        gang.executed = run.executed
        for span in state.queue.procs_of(run.cluster):
            span.starts += 1
            span.executing_since = int(run.executed)
            state.queue.touch(span)
            state.log(state.queue.job(span), joblog.JobExecuting("MPI_job", "", "", {}))


def note_end(state: State, job: Job, run: Run, outcome: str, *, failed: bool, is_plain: bool = False) -> None:
    """Every node gets an end event. It cannot say why, so a remark follows unless the node plainly exited."""
    assert run.node is not None
    gang = changing(state, run.cluster)
    end = NodeEnd(run.node, run.proc, outcome[:OUTCOME_LENGTH_MAX], run.exit, failed)
    gang.ends.append(end)
    sent = run.manifest.size if run.manifest else 0
    state.log(
        job,
        joblog.NodeTerminated(run.node, run.exit or _KILLED, run.usage.cpu, sent, run.usage.bytes_received),
    )
    if not is_plain:
        state.log(job, joblog.Remark(*node_outcomes(Gang(0, 0, gang.slots, ends=[end]))))


def note_loss(state: State, job: Job, run: Run, cause: Hold) -> None:
    """The node or its results are gone, through no doing of its own or of its gang's."""
    gang, reason = changing(state, run.cluster), cause.reason[:1].lower() + cause.reason[1:]
    # A job that was being stopped anyway loses nothing by this.
    is_harmless = gang.setback is not None
    note_end(state, job, run, f"was lost with its machine: {reason}", failed=not is_harmless)
    if run.node == 0 or not has_done_its_work(state, run.cluster):
        gang.setback = gang.setback or Hold(f"Node {run.node} was lost: {reason}"[:2000], cause.code)
