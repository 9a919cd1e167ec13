"""How a set of jobs is described without an object for each job.

Attribute values are ClassAd expressions as canonical new-syntax text, which never holds a raw
control character. That leaves control characters free to mark where a job's number goes.
"""

from collections.abc import Iterator
from enum import IntEnum

from msgspec import Struct

Ad = dict[str, str]

PROC_MARK = "\x01"
STEP_MARK = "\x02"
ABSENT = ""
# In the ad of a cluster whose files are in the pool's spool.
SPOOLED = "KunturSpooled"
# What $(Node) becomes in the parallel universe, until each node's number is known.
NODE_MARK = "#pArAlLeLnOdE#"
PARALLEL_UNIVERSE = "11"
# What a job asks for if its submit file does not say.
DEFAULT_REQUESTS = {
    "RequestMemory": "128",
    "RequestDisk": "MAX({ 1024,(TransferInputSizeMB + 1) * 1.250000000000000E+00 }) * 1024",
}

JOBS_PER_SUBMISSION_MAX = 10_000_000
SUBMISSION_BYTES_MAX = 256 << 20


class Status(IntEnum):
    """HTCondor's `JobStatus`."""

    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5
    TRANSFERRING_OUTPUT = 6
    SUSPENDED = 7


ON_A_MACHINE = (Status.RUNNING, Status.SUSPENDED)


class Column(Struct, frozen=True):
    """An attribute that differs among a block's jobs.

    Job `i` of the block takes `values[i // stride % len(values)]`. So one value serves all jobs, a
    stride of the block's `repeat` gives one to each item row, and a stride of 1 gives one to each job.
    PROC_MARK and STEP_MARK in a value stand for the job's `$(Process)` and `$(Step)` in decimal.
    """

    values: list[str]
    stride: int = 1


class JobBlock(Struct, frozen=True):
    """The jobs of one `queue` statement: procs `first` to `first + count - 1`, `repeat` to a row.

    `ad` and `columns` override the cluster's ad. A value of ABSENT removes the attribute.
    """

    first: int
    count: int
    repeat: int = 1
    ad: Ad = {}
    columns: dict[str, Column] = {}

    def cell(self, column: Column, proc: int) -> str:
        index = proc - self.first
        text = column.values[index // column.stride % len(column.values)]
        if PROC_MARK in text:
            text = text.replace(PROC_MARK, str(proc))
        if STEP_MARK in text:
            text = text.replace(STEP_MARK, str(index % self.repeat))
        return text


class ClusterSpec(Struct, frozen=True):
    """A cluster as submitted. Its blocks cover procs 0, 1, 2... in order, with no gap.

    An attribute has one spelling throughout. `ClusterId`, `ProcId`, `Owner`, `QDate` and the other
    attributes that the scheduler keeps are ignored here, except that `JobStatus = 5` submits a job on
    hold, with the ad's `HoldReason`.
    """

    cluster: int
    ad: Ad
    blocks: list[JobBlock]

    @property
    def count(self) -> int:
        return self.blocks[-1].first + self.blocks[-1].count

    def ads(self) -> Iterator[Ad]:
        for block in self.blocks:
            shared = {**self.ad, **block.ad, "ClusterId": str(self.cluster)}
            for proc in range(block.first, block.first + block.count):
                own = {name: block.cell(column, proc) for name, column in block.columns.items()}
                ad = {**shared, **own, "ProcId": str(proc)}
                yield {name: text for name, text in ad.items() if text != ABSENT}


class JobRows(Struct, frozen=True):
    """Part of a query's answer: jobs of one cluster that have `shared` in common.

    `ranges` are half-open ranges of procs, in ascending order. Each column has a value, or ABSENT, for
    each of those jobs. `ClusterId` and `ProcId` are in neither `shared` nor `columns`.
    """

    cluster: int
    ranges: list[tuple[int, int]]
    shared: Ad
    columns: dict[str, list[str]] = {}

    @property
    def count(self) -> int:
        return sum(stop - start for start, stop in self.ranges)

    def procs(self) -> Iterator[int]:
        for start, stop in self.ranges:
            yield from range(start, stop)

    def ads(self) -> Iterator[Ad]:
        shared = {**self.shared, "ClusterId": str(self.cluster)}
        for index, proc in enumerate(self.procs()):
            ad = {**shared, "ProcId": str(proc)}
            for name, values in self.columns.items():
                if values[index] != ABSENT:
                    ad[name] = values[index]
            yield ad
