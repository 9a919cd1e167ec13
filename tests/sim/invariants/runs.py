"""A job runs once at a time, is neither lost nor rerun, and its log and outputs tell the truth."""

from kuntur.protocol import joblog
from tests.sim.courier import events_of
from tests.sim.invariants.excuses import is_excused, where

FINAL = (joblog.JobTerminated, joblog.JobAborted)


def is_over(job):
    return bool(job.log) and isinstance(job.log[-1], FINAL)


def _team(job):
    return job.submission.parts if job.submission.is_gang else job.parts


def one_copy(world, process):
    peers = [run.id for run in world.runs[process.run].start]
    for part in _team(process.job):
        for other in part.processes:
            if other.ended is None and (part is process.part or other.run not in peers):
                yield f"{where(process)} began beside {where(other)}"


def one_start_per_run(world, process):
    for other in world.runs[process.run].processes[-1:]:
        if not (other.has_saved and other.signalled is None and other.sandbox is process.sandbox):
            yield f"{where(process)} has the number of {where(other)}"


def resources_suffice(world, process):
    host = process.host
    ads = [other.sandbox.order.ad for other in host.processes]
    cpus, memory = (sum(int(ad[name]) for ad in ads) for name in ("RequestCpus", "RequestMemory"))
    if cpus > host.capacity.cpus or memory > host.capacity.memory:
        yield f"{host.name} runs jobs that need {cpus} CPUs and {memory} MiB, and has {host.capacity}"


def no_needless_rerun(world, process):
    part = process.part
    finished = [each for each in part.processes if each.has_finished and not _may_rerun(world, each)]
    if len(finished) >= part.job.submission.completions(part.job):
        yield f"{where(process)} began though {where(finished[-1])} had finished"


def _may_rerun(world, process):
    return is_excused(world, world.runs[process.run]) or _has_suspect(world, process)


def _has_suspect(world, process):
    """A run that fails after it has resumed is tried again from the checkpoint before."""
    lasts = (last for run in world.runs[process.run].start for last in run.processes[-1:])
    return any(last.has_finished and last.part.fails and last.sandbox.restored for last in lasts)


def no_start_after_the_end(world, process):
    job = process.job
    if any(isinstance(event, FINAL) for event in job.log) and "force_remove" not in job.asked:
        yield f"{where(process)} began after its log said that the job was over"


def no_needless_interruption(world, process):
    if not (process.left_by_itself or _may_rerun(world, process) or _outlived_node_0(world, process)):
        yield f"{where(process)} was killed for no good reason"


def _outlived_node_0(world, process):
    if not process.part.node or process.job.submission.waits_for_all:
        return False
    leader = world.runs[process.run].start[0].processes[-1]
    return leader.has_finished and world.now >= leader.ended + 0.98 * world.settings.gang_grace_seconds


def queued_once(world, job, event):
    if isinstance(event, joblog.JobSubmitted) and job.log:
        yield f"{job.name} was submitted again"


def one_result(world, job, event):
    if any(isinstance(earlier, FINAL) for earlier in job.log):
        yield f"{job.name} has {type(event).__name__} in its log after its end"


def result_is_true(world, job, event):
    if isinstance(event, joblog.JobTerminated):
        last = next(reversed(_team(job)[0].processes), None)
        if not (last and last.has_finished and last.exit == event.exit):
            yield f"{job.name} is said to have ended with {event.exit}, which its last run did not"
        yield from foreign_outputs(world, last)
    elif isinstance(event, joblog.JobAborted) and "remove" not in job.asked:
        yield f"{job.name} was aborted though nobody removed it"
    if isinstance(event, FINAL) and "force_remove" not in job.asked:
        for part in _team(job):
            yield from (f"{where(each)} outlives its job" for each in part.processes if each.ended is None)


def foreign_outputs(world, process):
    for path in process.part.paths:
        if (run := world.files.outputs.get(path)) != process.run:
            yield f"{process.part.name} ended with run {process.run}, but {path.decode()} is from run {run}"


def no_job_lost(world):
    queued = {cluster for cluster, _ in world.store.tables["spans"]}
    for job in world.users.jobs:
        if job.submission.is_acknowledged and job.submission.cluster not in queued and not is_over(job):
            yield f"{job.name} was acknowledged, and is neither in the queue nor ended in its log"


def everything_finishes(world):
    store, scheduler = world.store, world.scheduler
    yield from (f"{job.name} has not ended" for job in world.users.jobs if not is_over(job))
    if not scheduler.alive or scheduler.state.runs:
        yield f"the scheduler is down or has runs {list(scheduler.state.runs)}"
    if left := [*store.tables["spans"], *store.tables["runs"], *store.rows]:
        yield f"the store still has {left}"
    for host in world.hosts:
        if left := [*host.processes, *host.sandboxes, *host.results]:
            yield f"{host.name} still has processes, sandboxes or results: {left}"
        if host.worker.alive and host.worker.core.runs:
            yield f"{host.name} still knows of runs {list(host.worker.core.runs)}"


def outputs_stay(world):
    for job in world.users.jobs:
        if isinstance(job.log[-1], joblog.JobTerminated):
            yield from foreign_outputs(world, _team(job)[0].processes[-1])


def logs_are_exact(world):
    """Two owners may share a file, and only each one's own entries have an order."""
    for log, entries in world.store.entries.items():
        own = set(entries)
        if [event for event in world.files.logs[log.path] if event[0] in own] != events_of(entries):
            yield f"{log.path.decode()} does not hold each committed entry once and in order"
