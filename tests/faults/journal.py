"""The file that every run of writer.sh appends to. It shows what ran, whatever the scheduler believes."""

from dataclasses import dataclass


@dataclass
class Run:
    """`first` and `last` are places in the file, which orders appends exactly. Times only explain."""

    job: int
    id: str
    host: str
    first: int
    began: float
    last: int = 0
    ended: float = 0.0
    writes: int = 0


def runs_by_job(text):
    """Each job's runs, in the order of their first writes."""
    jobs = {}
    for place, line in enumerate(text.split("\n")[:-1]):
        job, name, host, time = line.split()
        runs = jobs.setdefault(int(job), {})
        run = runs.get(name) or runs.setdefault(name, Run(int(job), name, host, place, float(time)))
        run.last, run.ended, run.writes = place, float(time), run.writes + 1
    return {job: list(runs.values()) for job, runs in jobs.items()}


def overlaps(jobs):
    """Each pair of runs of one job of which the earlier wrote after the later had begun."""
    return [
        (earlier, later)
        for runs in jobs.values()
        for index, later in enumerate(runs)
        for earlier in runs[:index]
        if earlier.last > later.first
    ]
