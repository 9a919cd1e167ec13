"""The attributes that the scheduler keeps for each job, and how each is read off its span and its run."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from kuntur.classad.engine import Expr, parse
from kuntur.core import values
from kuntur.protocol.courier import Moving
from kuntur.protocol.jobs import ON_A_MACHINE, Status
from kuntur.protocol.link import HoldCode
from kuntur.protocol.records import Gang, Phase, Run

if TYPE_CHECKING:
    from kuntur.core.job import Job, Scalar


def node_outcomes(gang: Gang) -> list[str]:
    ends = sorted(gang.ends, key=lambda end: end.node)
    return [f"Node {end.node} on {gang.slots[end.node].partition('@')[2]} {end.outcome}" for end in ends]


def _proc(job: Job) -> int:
    job.varied = True
    return job.proc


def _live_run(job: Job) -> Run | None:
    return job.run if job.span.status in ON_A_MACHINE else None


def _transferring(job: Job, *phases: Phase) -> bool | None:
    run = _live_run(job)
    return run.phase in phases if run and run.transfers else None


def _memory_usage(job: Job) -> Expr | None:
    return parse("((ResidentSetSize + 1023) / 1024)") if job.span.usage else None


def _moving(job: Job) -> Moving | None:
    return job.cluster.traffic.moving.get(job.run.id) if job.run else None


def _node_outcomes(job: Job) -> str | None:
    return "; ".join(node_outcomes(job.span.gang)) or None if job.span.gang else None


def _holds_by_reason(job: Job) -> Expr | None:
    if not (codes := job.span.hold_codes):
        return None
    counts = (f"{_HOLD_NAMES.get(code, f'Code{code}')} = {count}" for code, count in codes.items())
    return parse(f"[{'; '.join(counts)}]")


_HOLD_NAMES = {
    HoldCode.USER_REQUEST: "UserRequest",
    HoldCode.JOB_POLICY: "JobPolicy",
    HoldCode.CANNOT_START: "FailedToCreateProcess",
    HoldCode.CANNOT_OPEN_OUTPUT: "UnableToOpenOutput",
    HoldCode.CANNOT_OPEN_INPUT: "UnableToOpenInput",
    HoldCode.OUTPUT_TRANSFER: "TransferOutputError",
    HoldCode.INPUT_TRANSFER: "TransferInputError",
    HoldCode.WORKING_DIRECTORY: "IwdError",
    HoldCode.MISSED_DEFERRAL: "MissedDeferredExecutionTime",
    HoldCode.SYSTEM_POLICY: "SystemPolicy",
    HoldCode.OVER_LIMIT: "JobOutOfResources",
    HoldCode.CHECKPOINT: "FailedToCheckpoint",
    HoldCode.JOB_DURATION: "JobDurationExceeded",
    HoldCode.EXECUTE_DURATION: "JobExecuteExceeded",
}

# None means absent.
_ATTRIBUTES: dict[str, Callable[[Job], Expr | Scalar | None]] = {
    "AllRemoteHosts": lambda j: ",".join(j.span.gang.slots) if j.span.gang else None,
    "BytesRecvd": lambda j: float(j.span.bytes_received) if j.span.runs else None,
    "BytesSent": lambda j: float(j.span.bytes_sent) if j.span.runs else None,
    "CheckpointBytes": lambda j: j.span.checkpoints[0].size if j.span.checkpoints else None,
    "CheckpointWarning": lambda j: j.run.warning or None if j.run else None,
    "ClusterId": lambda j: j.cluster.id,
    "CommittedTime": lambda j: int(j.span.committed_seconds),
    "CompletionDate": lambda j: j.span.entered if j.span.status is Status.COMPLETED else None,
    "CpusProvisioned": lambda j: j.span.allocation.cpus if j.span.allocation else None,
    "CumulativeRemoteSysCpu": lambda j: j.span.total_cpu.system,
    "CumulativeRemoteUserCpu": lambda j: j.span.total_cpu.user,
    "CumulativeSlotTime": lambda j: j.span.slot_seconds,
    "CumulativeSuspensionTime": lambda j: int(j.span.suspended_seconds),
    "CurrentHosts": lambda j: (
        (values.whole(j, "minhosts") or 1 if j.cluster.is_gang else 1) if _live_run(j) else 0
    ),
    "DiskProvisioned": lambda j: j.span.allocation.disk if j.span.allocation else None,
    "DiskUsage": lambda j: j.span.usage.disk_kib or None if j.span.usage else None,
    "EnteredCurrentStatus": lambda j: j.span.entered,
    "ExitBySignal": lambda j: j.span.exit is not None and j.span.exit.by_signal,
    "ExitCode": lambda j: j.span.exit.code if j.span.exit and not j.span.exit.by_signal else None,
    "ExitSignal": lambda j: j.span.exit.code if j.span.exit and j.span.exit.by_signal else None,
    "ExitStatus": lambda j: 0,
    "FailedNodes": lambda j: (
        ",".join(str(end.node) for end in j.span.gang.failures) or None if j.span.gang else None
    ),
    "GlobalJobId": lambda j: f"{j.cluster.pool}#{j.cluster.id}.{_proc(j)}#{j.cluster.submitted}",
    "HoldReason": lambda j: j.span.hold.reason if j.span.hold else None,
    "HoldReasonCode": lambda j: j.span.hold.code if j.span.hold else None,
    "HoldReasonSubCode": lambda j: j.span.hold.subcode if j.span.hold else None,
    "ImageSize": lambda j: j.span.usage.resident_kib or None if j.span.usage else None,
    "JobCoreDumped": lambda j: j.span.exit.core_dumped or None if j.span.exit else None,
    "JobCurrentStartDate": lambda j: j.span.current_start,
    "JobCurrentStartExecutingDate": lambda j: j.span.executing_since,
    "JobLastStartDate": lambda j: j.span.last_start,
    "JobRunCount": lambda j: j.span.runs or None,
    "JobStartDate": lambda j: j.span.first_start,
    "JobStatus": lambda j: int(j.span.status),
    "LastCheckpointTime": lambda j: j.span.checkpoints[0].time if j.span.checkpoints else None,
    "LastHoldReason": lambda j: j.span.last_hold.reason if j.span.last_hold else None,
    "LastHoldReasonCode": lambda j: j.span.last_hold.code if j.span.last_hold else None,
    "LastHoldReasonSubCode": lambda j: j.span.last_hold.subcode if j.span.last_hold else None,
    "LastJobStatus": lambda j: j.span.last_status or None,
    "LastRemoteHost": lambda j: j.span.last_host,
    "LastRemoteWallClockTime": lambda j: j.span.last_wall_seconds,
    "LastSuspensionTime": lambda j: int(j.run.suspended or 0) if j.run else 0,
    "LastVacateTime": lambda j: int(s[0].began + s[0].seconds) if (s := j.span.setbacks) else None,
    "MemoryProvisioned": lambda j: j.span.allocation.memory if j.span.allocation else None,
    "MemoryUsage": _memory_usage,
    "MyType": lambda j: "Job",
    "NodeOutcomes": _node_outcomes,
    "NumCkpts": lambda j: j.span.checkpoints_taken,
    "NumHolds": lambda j: j.span.holds or None,
    "NumHoldsByReason": _holds_by_reason,
    "NumJobCompletions": lambda j: j.span.completions,
    "NumJobMatches": lambda j: j.span.runs or None,
    "NumJobStarts": lambda j: j.span.starts,
    "NumShadowStarts": lambda j: j.span.runs or None,
    "NumSystemHolds": lambda j: j.span.holds - j.span.hold_codes.get(HoldCode.USER_REQUEST, 0),
    "NumVacates": lambda j: j.span.vacates or None,
    "Owner": lambda j: j.cluster.owner,
    "ProcId": _proc,
    "QDate": lambda j: j.cluster.submitted,
    "ReleaseReason": lambda j: j.span.release_reason,
    "RemoteHost": lambda j: run.slot_name if (run := _live_run(j)) else None,
    "RemoteHosts": lambda j: ",".join(j.span.gang.slots) if j.span.gang and _live_run(j) else None,
    "RemoteSysCpu": lambda j: j.span.usage.system_seconds if j.span.usage else 0.0,
    "RemoteUserCpu": lambda j: j.span.usage.user_seconds if j.span.usage else 0.0,
    "RemoteWallClockTime": lambda j: j.span.wall_seconds,
    "RemoveReason": lambda j: j.span.remove_reason,
    "ResidentSetSize": lambda j: j.span.usage.resident_kib if j.span.usage else None,
    "ShadowBday": lambda j: j.span.current_start if _live_run(j) else None,
    "StartdIpAddr": lambda j: run.host.address if (run := _live_run(j)) else None,
    "StuckPath": lambda j: stuck.path.decode(errors="surrogateescape") if (stuck := j.stuck()) else None,
    "StuckSince": lambda j: stuck.since if (stuck := j.stuck()) else None,
    "TargetType": lambda j: "Machine",
    "TotalSubmitProcs": lambda j: j.cluster.spec.count,
    "TotalSuspensions": lambda j: j.span.suspensions,
    "TransferBytesDone": lambda j: moving.done if (moving := _moving(j)) else None,
    "TransferBytesTotal": lambda j: moving.total or None if (moving := _moving(j)) else None,
    "TransferQueued": lambda j: moving.queued if (moving := _moving(j)) else None,
    "TransferSeconds": lambda j: j.cluster.traffic.moving_seconds.get(j.run.id) if j.run else None,
    "TransferringInput": lambda j: _transferring(j, Phase.STARTING),
    "TransferringOutput": lambda j: _transferring(j, Phase.DELIVERING, Phase.PUBLISHING),
    "User": lambda j: f"{j.cluster.owner}@{j.cluster.pool.rpartition('@')[2]}",
    "VacateReason": lambda j: j.span.setbacks[0].cause.reason if j.span.setbacks else None,
    "VacateReasonCode": lambda j: j.span.setbacks[0].cause.code if j.span.setbacks else None,
    "VacateReasonSubCode": lambda j: j.span.setbacks[0].cause.subcode if j.span.setbacks else None,
}
KEPT = {name.lower(): (name, read) for name, read in _ATTRIBUTES.items()}
# The submitted estimate stands until a run has been measured.
SUBMITTED_AT_FIRST = frozenset({"diskusage", "imagesize"})
NUMBERED = frozenset({"procid", "globaljobid"})
STALL_KEYS = frozenset({"stuckpath", "stucksince"})
KEPT_KEYS = frozenset(KEPT) - SUBMITTED_AT_FIRST
# All that can differ between two jobs of a block as they first start.
OF_FIRST_START = [
    KEPT[key]
    for key in (
        *("procid", "globaljobid", "remotehost", "startdipaddr", "transferringinput", "transferringoutput"),
        *("cpusprovisioned", "memoryprovisioned", "diskprovisioned"),
        *("enteredcurrentstatus", "jobstartdate", "jobcurrentstartdate", "shadowbday"),
    )
]
