"""One job in full, and where its output is."""

from collections.abc import Iterator

from msgspec.structs import replace

from kuntur.classad.engine import to_old
from kuntur.core import files, spool, values, wording
from kuntur.core.job import Job
from kuntur.core.queue import succeeded
from kuntur.core.state import Caller, State
from kuntur.core.views import rows, timeline
from kuntur.core.why import Inquiry
from kuntur.protocol.job_views import JobReport, JobReportQuery, NodeRow
from kuntur.protocol.jobs import NODE_MARK
from kuntur.protocol.records import Gang, Phase, Run
from kuntur.protocol.views import Standing
from kuntur.units import period, size

NODE_ROWS = 64
ATTRIBUTES_MAX = 500
VALUE_LENGTH_MAX = 4000


def may_look_inside(caller: Caller, job: Job) -> bool:
    """At its output and its environment."""
    return caller.is_admin or caller.user == job.cluster.owner


def alone(job: Job, proc: int) -> Job:
    """One job of a span, as it is now."""
    return Job(job.cluster, replace(job.span, start=proc, stop=proc + 1), job.run)


def report(state: State, caller: Caller, job: Job, query: JobReportQuery, is_queued: bool) -> JobReport:
    inquiry = Inquiry(state)
    list(inquiry.add(job, [(query.proc, query.proc + 1)]))
    (finding,) = inquiry.result().findings
    runs, gang = timeline.bars(job, state.now.wall), job.span.gang
    node_count, next_node = len(gang.slots) if gang else 0, query.first_node + NODE_ROWS
    ad = sorted(job.ad().items(), key=lambda pair: pair[0].lower()) if may_look_inside(caller, job) else []
    return JobReport(
        rows.name_of(job),
        job.cluster.spec.count,
        rows.parent_of(job.cluster),
        job.cluster.owner,
        rows.job_row(job, state.now.wall),
        is_queued,
        replace(finding, sentence=rows.clip(finding.sentence, VALUE_LENGTH_MAX)),
        [(title, rows.clip(text, 1000)) for title, text in _facts(job) if text],
        runs,
        timeline.happenings(job, runs),
        _nodes(state, job, gang, query.first_node) if gang else [],
        node_count,
        next_node if next_node < node_count else None,
        [(name, rows.clip(to_old(text), VALUE_LENGTH_MAX)) for name, text in ad[:ATTRIBUTES_MAX]],
    )


def _facts(job: Job) -> Iterator[tuple[str, str]]:
    span = job.span
    cpus, memory, disk, gpus = (
        values.whole(job, f"request{name}") or 0 for name in ("cpus", "memory", "disk", "gpus")
    )
    wanted = [f"{cpus} CPU{'s' * (cpus != 1)}", *[f"{gpus} GPU{'s' * (gpus != 1)}"] * (gpus > 0)]
    yield (
        "Command",
        f"{values.string(job, 'cmd')} {rows.arguments_of(job)}".strip().replace(NODE_MARK, "$(Node)"),
    )
    yield "Directory", values.string(job, "iwd")
    yield "Requested", ", ".join([*wanted, f"{size(memory << 20)} of memory", f"{size(disk << 10)} of disk"])
    yield "Used", wording.usage(job)
    if span.setbacks:
        lost = sum(setback.seconds - setback.kept for setback in span.setbacks)
        yield "Time lost", f"{period(lost)}, in {len(span.setbacks)} run{'s' * (len(span.setbacks) > 1)}"
    if span.checkpoints_taken:
        yield "Checkpoints", f"{span.checkpoints_taken:,}"


def _nodes(state: State, job: Job, gang: Gang, first: int) -> list[NodeRow]:
    ends, live, found = {end.node: end for end in gang.ends}, _nodes_runs(state, job), []
    for node, slot in list(enumerate(gang.slots))[first : first + NODE_ROWS]:
        machine, run = rows.machine_of(slot), live.get(node)
        if end := ends.get(node):
            is_done = not end.failed and succeeded(job, end.exit)
            standing: Standing = "failed" if end.failed else "done" if is_done else "idle"
            found.append(NodeRow(node, machine, standing, rows.clip(end.outcome), None))
        elif run and (own := state.queue.job_of(run)):
            found.append(NodeRow(node, machine, "running", rows.label_of(own), run.usage.memory_mib or None))
    return found


def _nodes_runs(state: State, job: Job) -> dict[int | None, Run]:
    return {run.node: run for run in state.queue.gang_runs.get(job.cluster.id, {}).values()}


def run_with_output(state: State, job: Job, node: int) -> Run | None:
    """The run whose machine has the latest output, unless that has been delivered."""
    run = _nodes_runs(state, job).get(node) if job.cluster.is_gang else job.run
    return run if run and run.phase is not Phase.STARTING else None


def proc_of_node(leader: Job, node: int) -> int:
    gang = leader.span.gang
    return next((end.proc for end in gang.ends if end.node == node), leader.proc) if gang else leader.proc


def output_path(state: State, leader: Job, job: Job, stream: str, node: int) -> bytes:
    """Where the output is delivered, or nothing. Only a parallel job's `leader` is another than `job`."""
    path = files.path_of(job, stream)
    if name := files.stream_in_sandbox(job, stream):
        if job.is_spooled:
            return spool.plan_for_run(state.settings.spool, job).remaps[name]
        if values.string(job, "transferoutputremaps"):
            path = files.plan_files(job).remaps[name]
    if path == files.NULL:
        return b""
    if NODE_MARK.encode() in path or not node or not (gang := leader.span.gang):
        return path.replace(NODE_MARK.encode(), b"%d" % node)
    # Only the first node to name a file writes to it. The others add their numbers.
    is_first = all(end.node >= node for end in gang.ends if end.proc == job.proc)
    return path if is_first and path != files.path_of(leader, stream) else b"%s.%d" % (path, node)
