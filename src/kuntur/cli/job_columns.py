"""The columns of the tables that have a line for each job. Scripts count on their order and widths."""

import os

from kuntur.cli.records import Record
from kuntur.cli.tables import Column, Heading
from kuntur.cli.terminal import date, duration
from kuntur.protocol.jobs import Status
from kuntur.units import size

_STATUS_LETTERS = dict(zip(map(int, Status), "IRXCH>S", strict=False))
_ON_A_MACHINE = (Status.RUNNING, Status.TRANSFERRING_OUTPUT, Status.SUSPENDED)
_UNIVERSES = {5: "Vanilla", 7: "Scheduler", 11: "Parallel", 12: "Local"}


def job_id(job: Record) -> str:
    return f"{job.rows.cluster}.{job.proc}"


def _status(job: Record) -> str:
    status = job.integer("JobStatus")
    if status == Status.TRANSFERRING_OUTPUT or (
        status == Status.RUNNING and job.is_true("TransferringOutput")
    ):
        return " >"
    if status in (Status.IDLE, Status.RUNNING) and job.is_true("TransferringInput"):
        return "<"
    return _STATUS_LETTERS.get(status, "?")


def _size(job: Record) -> str:
    """In MiB: the memory in use, or until that is known the size of the executable."""
    is_measured = isinstance(job.value("MemoryUsage"), int | float)
    return f"{job.number('MemoryUsage') if is_measured else job.number('ImageSize') / 1024:.1f}"


def _with_arguments(program: str, job: Record) -> str:
    arguments = job.string("Arguments") or job.string("Args")
    return f"{program} {arguments}" if arguments else program


def _description(job: Record) -> str:
    if description := job.string("JobDescription"):
        return f"({description})"
    return _with_arguments(os.path.basename(job.string("Cmd")), job)


def _string(title: str, attribute: str, width: int = 0, missing: str = "") -> Column:
    return Column(Heading(title, width), attribute, lambda job: job.string(attribute) or missing)


def _integer(title: str, attribute: str, *, right: bool = True) -> Column:
    return Column(Heading(title, right=right), attribute, lambda job: str(job.integer(attribute)))


def _date(title: str, attribute: str) -> Column:
    return Column(Heading(title, 11), attribute, lambda job: date(t) if (t := job.number(attribute)) else "")


def _run_time(now: int) -> Column:
    def cell(job: Record) -> str:
        started = job.number("ShadowBday") if job.integer("JobStatus") in _ON_A_MACHINE else 0
        return duration(job.number("RemoteWallClockTime") + (now - started if started else 0))

    return Column(Heading("    RUN_TIME", right=True), "JobStatus ShadowBday RemoteWallClockTime", cell)


ID = Column(Heading(" ID", 8), "", lambda job: f"{job.rows.cluster:4}.{job.proc}")
_OWNER = _string("OWNER", "Owner", 14, "??")
_SUBMITTED = _date("  SUBMITTED", "QDate")
_STATUS = Column(Heading("ST"), "JobStatus TransferringInput TransferringOutput", _status)


def queue_columns(now: int) -> list[Column]:
    return [
        ID,
        _OWNER,
        _SUBMITTED,
        _run_time(now),
        _STATUS,
        _integer("PRI", "JobPrio", right=False),
        Column(Heading("SIZE", right=True), "MemoryUsage ImageSize", _size),
        Column(Heading("CMD"), "JobDescription Cmd Arguments Args", _description),
    ]


def running_columns(now: int) -> list[Column]:
    return [ID, _OWNER, _SUBMITTED, _run_time(now), _string("HOST(S)", "RemoteHost", missing="??")]


def held_columns(now: int) -> list[Column]:
    return [ID, _OWNER, _date("HELD_SINCE", "EnteredCurrentStatus"), _string("HOLD_REASON", "HoldReason")]


def _transferred(job: Record, attribute: str, direction: str) -> str:
    return size(job.number(attribute) + (job.number("TransferBytesDone") if job.is_true(direction) else 0))


def _rate(job: Record) -> str:
    seconds = job.number("TransferSeconds")
    return f"{size(job.number('TransferBytesDone') / seconds)}/s" if seconds else ""


def _progress(job: Record) -> str:
    way = (
        "in"
        if job.is_true("TransferringInput")
        else "out"
        if job.is_true("TransferringOutput")
        else "checkpoint"
    )
    if path := job.string("StuckPath"):
        return f"transfer={way},stuck on {path}"
    if job.is_true("TransferQueued"):
        return f"transfer={way},queued"
    if total := job.number("TransferBytesTotal"):
        return f"transfer={way} {min(job.number('TransferBytesDone') / total, 1):.0%} of {size(total)}"
    return f"transfer={way}"


def transfer_columns(now: int) -> list[Column]:
    moving = "TransferBytesDone TransferringInput TransferringOutput"
    return [
        ID,
        _OWNER,
        _integer("RUNS", "NumJobStarts"),
        _STATUS,
        Column(
            Heading("   INPUT", right=True),
            f"BytesRecvd {moving}",
            lambda job: _transferred(job, "BytesRecvd", "TransferringInput"),
        ),
        Column(
            Heading("  OUTPUT", right=True),
            f"BytesSent {moving}",
            lambda job: _transferred(job, "BytesSent", "TransferringOutput"),
        ),
        Column(Heading("      RATE", right=True), "TransferBytesDone TransferSeconds", _rate),
        Column(Heading("MISC"), f"TransferBytesTotal TransferQueued StuckPath {moving}", _progress),
    ]


def idle_columns(now: int) -> list[Column]:
    return [
        ID,
        _OWNER,
        Column(
            Heading("UNIVERSE "), "JobUniverse", lambda job: _UNIVERSES.get(job.integer("JobUniverse"), "")
        ),
        _integer("CPUS", "RequestCpus"),
        _integer("MEMORY", "RequestMemory"),
        _integer("STARTS", "NumShadowStarts"),
        _string("LAST_HOST", "LastRemoteHost", missing="undefined"),
    ]


HISTORY_COLUMNS = [
    Column(Heading(" ID", 7), "", job_id),
    _OWNER,
    _date("SUBMITTED", "QDate"),
    Column(
        Heading("RUN_TIME", 12, right=True),
        "RemoteWallClockTime",
        lambda job: duration(seconds) if (seconds := job.integer("RemoteWallClockTime")) else "",
    ),
    _STATUS._replace(attributes="JobStatus"),
    _date("COMPLETED", "CompletionDate"),
    Column(Heading("CMD", 15), "Cmd Arguments Args", lambda job: _with_arguments(job.string("Cmd"), job)),
]
