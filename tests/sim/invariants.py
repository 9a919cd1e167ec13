"""What must hold, judged by the simulated processes, files and logs and not by the scheduler's records.

To add an invariant, write a generator of complaints and list it under the moment at which it applies.
"""

from kuntur.protocol import joblog
from tests.sim.courier import TEMPORARY, events_of

FINAL = (joblog.JobTerminated, joblog.JobAborted)
# Troubles closer together than this count as one outage, since a worker needs time to call again.
RECOVERY_SECONDS = 6.0


class Violation(Exception):
    def __init__(self, invariant, complaint):
        super().__init__(f"{invariant}: {complaint}")
        self.invariant = invariant


def check(invariants, *arguments):
    for invariant in invariants:
        for complaint in invariant(*arguments):
            raise Violation(invariant.__name__, complaint)


def _where(process):
    return f"run {process.run} of {process.job.name} on {process.host.name}"


def _is_excused(world, process):
    """Whether something befell the run that Kuntur does not promise to ride out."""
    lease = world.plan.lease
    since = process.began - lease
    start = end = -RECOVERY_SECONDS
    for begins, ends in sorted(process.host.troubles + world.troubles):
        if begins > end + RECOVERY_SECONDS:
            start = begins
        end = max(end, min(ends, world.now))
        if end > since and end - start > lease / 2:
            return True
    return process.run in world.excuses


def one_copy(world, process):
    for other in process.job.processes:
        if other.ended is None:
            yield f"{_where(process)} began beside {_where(other)}"


def one_start_per_run(world, process):
    for job in world.users.jobs:
        for other in job.processes:
            if other.run == process.run:
                yield f"{_where(process)} has the number of {_where(other)}"


def resources_suffice(world, process):
    host = process.host
    requests = [other.job.submission for other in host.processes]
    cpus, memory = sum(of.cpus for of in requests), sum(of.memory for of in requests)
    if cpus > host.capacity.cpus or memory > host.capacity.memory:
        yield f"{host.name} runs jobs that need {cpus} CPUs and {memory} MiB, and has {host.capacity}"


def no_needless_rerun(world, process):
    for earlier in process.job.processes[-1:]:
        if earlier.has_finished and not _is_excused(world, earlier):
            yield f"{_where(process)} began though {_where(earlier)} had finished"


def no_start_after_the_end(world, process):
    job = process.job
    if any(isinstance(event, FINAL) for event in job.log) and "force_remove" not in job.asked:
        yield f"{_where(process)} began after its log said that the job was over"


def no_needless_interruption(world, process):
    if not process.has_finished and not _is_excused(world, process):
        yield f"{_where(process)} was killed for no good reason"


def queued_once(world, job, event):
    if isinstance(event, joblog.JobSubmitted) and job.log:
        yield f"{job.name} was submitted again"


def one_result(world, job, event):
    if any(isinstance(earlier, FINAL) for earlier in job.log):
        yield f"{job.name} has {type(event).__name__} in its log after its end"


def result_is_true(world, job, event):
    if isinstance(event, joblog.JobTerminated):
        last = job.processes[-1] if job.processes else None
        if not (last and last.has_finished and last.exit == event.exit):
            yield f"{job.name} is said to have ended with {event.exit}, which its last run did not"
        yield from _foreign_outputs(world, job, event)
    elif isinstance(event, joblog.JobAborted):
        if "remove" not in job.asked:
            yield f"{job.name} was aborted though nobody removed it"
        if "force_remove" not in job.asked and any(process.ended is None for process in job.processes):
            yield f"{job.name} is said to be aborted and still runs"


def _foreign_outputs(world, job, event):
    for path in job.paths:
        if (run := world.files.outputs.get(path)) != event.exit.code:
            yield f"{job.name} ended with run {event.exit.code}, but {path.decode()} is from run {run}"


def no_job_lost(world):
    queued = {cluster for cluster, _ in world.store.tables["spans"]}
    for job in world.users.jobs:
        if job.submission.is_acknowledged and job.submission.cluster not in queued and not _is_over(job):
            yield f"{job.name} was acknowledged, and is neither in the queue nor ended in its log"


def _is_over(job):
    return bool(job.log) and isinstance(job.log[-1], FINAL)


def everything_finishes(world):
    store, scheduler = world.store, world.scheduler
    yield from (f"{job.name} has not ended" for job in world.users.jobs if not _is_over(job))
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
            yield from _foreign_outputs(world, job, job.log[-1])


def logs_are_exact(world):
    """Two owners may share a file, and only each one's own entries have an order."""
    for log, entries in world.store.entries.items():
        own = set(entries)
        if [event for event in world.files.logs[log.path] if event[0] in own] != events_of(entries):
            yield f"{log.path.decode()} does not hold each committed entry once and in order"


def no_litter(world):
    """A courier that dies leaves what it was writing, and a dead scheduler takes its courier along."""
    if not world.couriers_lost:
        yield from (f"{path} was left behind" for path in world.files.outputs if path.startswith(TEMPORARY))


AT_LAUNCH = (one_copy, one_start_per_run, resources_suffice, no_needless_rerun, no_start_after_the_end)
AT_EXIT = (no_needless_interruption,)
AT_LOG_ENTRY = (queued_once, one_result, result_is_true)
# The world ends when these have no complaint, and has failed if they have one long after the storm.
SETTLED = (no_job_lost, everything_finishes, no_litter)
AT_END = (outputs_stay, logs_are_exact)
