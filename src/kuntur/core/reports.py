"""The table of what a run used, for the job log."""

from kuntur.core import values
from kuntur.core.job import Job
from kuntur.protocol import joblog
from kuntur.protocol.link import Usage
from kuntur.protocol.records import Gang, Phase, Run
from kuntur.protocol.resources import Resources


def of_run(job: Job, run: Run) -> joblog.RunReport:
    assert run.ended is not None
    executing = None if run.executed is None else run.ended - run.executed
    sent = run.manifest.size if run.manifest and run.phase is Phase.PUBLISHING else 0
    return _report(job, run.usage, run.allocation, sent, executing, run.ended - run.began)


def of_gang(job: Job, gang: Gang, ended: float) -> joblog.RunReport:
    """The figures are those of the proc's hungriest node."""
    span, executing = job.span, None if gang.executed is None else ended - gang.executed
    size = span.allocation or Resources(0, 0, 0)
    return _report(job, span.usage or Usage(), size, span.bytes_sent, executing, ended - gang.began)


def _report(
    job: Job, usage: Usage, size: Resources, sent: int, executing: float | None, busy: float
) -> joblog.RunReport:
    cpus = (usage.user_seconds + usage.system_seconds) / executing if executing else None
    rows = [
        joblog.Resource("Cpus", cpus, values.whole(job, "requestcpus"), size.cpus),
        joblog.Resource("Disk", values.whole(job, "diskusage"), values.whole(job, "requestdisk"), size.disk),
        joblog.Resource("Memory", usage.memory_mib, values.whole(job, "requestmemory"), size.memory),
    ]
    seconds = None if executing is None else int(executing)
    return joblog.RunReport(usage.cpu, sent, usage.bytes_received, rows, seconds, int(busy))
