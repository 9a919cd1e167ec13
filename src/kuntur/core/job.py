"""A job's ad, put together on demand from its cluster, its block, its span and its run."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TypeVar

from msgspec.structs import replace

from kuntur.classad.engine import Expr, ExpressionError, parse, references, value_text
from kuntur.core import files, traffic, values
from kuntur.core.traffic import Stuck, Traffic
from kuntur.protocol.courier import Moving
from kuntur.protocol.jobs import (
    ABSENT,
    ON_A_MACHINE,
    PARALLEL_UNIVERSE,
    SPOOLED,
    Ad,
    Column,
    JobBlock,
    Status,
)
from kuntur.protocol.link import HoldCode
from kuntur.protocol.records import ClusterRecord, Gang, Phase, Run, Span

T = TypeVar("T")
Scalar = bool | int | float | str
Layer = dict[str, tuple[str, str | Column]]

# Most values are of these forms, and recognising them is far cheaper than parsing. ABSENT is one.
PLAIN_LITERAL = re.compile(r'0|[1-9][0-9]{0,17}|"[^"\\\x00-\x1f]{0,4096}"|true|false|')

# The most jobs that are judged one by one before the caller gets a chance to do other work.
STRETCH_JOBS = 500

# Most of a job's counters and times are those of the job before it.
_spelt = lru_cache(maxsize=1024, typed=True)(value_text)


def _layer(*attributes: Ad | dict[str, Column]) -> Layer:
    return {name.lower(): (name, value) for part in attributes for name, value in part.items()}


def _parse(text: str) -> Expr:
    """Admission tries a column with one job's number. With another's, the text may not parse."""
    try:
        return parse(text)
    except ExpressionError:
        return parse("error")


class Cluster:
    """A submitted cluster, indexed for look-ups that ignore case.

    `keys` are all the attributes that any of its jobs has been given, which lets most skip most features.
    """

    __slots__ = (
        "_firsts",
        "_layers",
        "id",
        "is_gang",
        "keys",
        "layer",
        "owner",
        "pool",
        "spec",
        "submitted",
        "traffic",
    )

    def __init__(self, record: ClusterRecord, pool: str, traffic: Traffic | None = None) -> None:
        self.traffic = traffic or Traffic()
        self.spec = record.spec
        self.id = record.spec.cluster
        self.owner = record.owner
        self.submitted = record.submitted
        self.pool = pool
        self.layer = _layer(record.spec.ad)
        self._firsts = [block.first for block in record.spec.blocks]
        self._layers = [_layer(block.ad, block.columns) for block in record.spec.blocks]
        self.is_gang = self.layer.get("jobuniverse", ("", ""))[1] == PARALLEL_UNIVERSE
        self.keys = set(self.layer).union(*self._layers)

    def block_of(self, proc: int) -> tuple[JobBlock, Layer]:
        index = bisect_right(self._firsts, proc) - 1
        return self.spec.blocks[index], self._layers[index]


class Job:
    """The ad of job `proc`, as a ClassAd scope. Move `proc` to look at the span's other jobs.

    `varied` is set when a look-up reads something that can differ within the span. As long as it is
    clear, what was computed for one job holds for all of them. With `node` it is the ad that one node of a
    parallel job sees. Without, `run` stands for all of that job's runs.
    """

    __slots__ = ("_layer", "block", "cluster", "node", "proc", "run", "span", "varied")

    def __init__(self, cluster: Cluster, span: Span, run: Run | None = None, node: int | None = None) -> None:
        self.cluster = cluster
        self.span = span
        self.run = run
        self.proc = span.start
        self.block, self._layer = cluster.block_of(span.start)
        self.varied = False
        if span.edits:
            self._layer = self._layer | _layer(span.edits)
        self.node = node
        if run and run.claim.attributes and run.node == node:
            self._layer = self._layer | _layer(run.claim.attributes)

    @property
    def is_spooled(self) -> bool:
        return SPOOLED in self.cluster.spec.ad

    def frozen(self) -> "Job":
        """The jobs as they are now, for a reader that will pause while the queue moves on."""
        return self if self.span.count == 1 else Job(self.cluster, replace(self.span))

    def lookup(self, key: str) -> Expr | Scalar | None:
        if (kept := _KEPT.get(key)) is not None:
            value = kept[1](self)
            if value is not None or key not in _SUBMITTED_AT_FIRST:
                return value
        text = self._submitted(key)
        return _parse(text) if text else None

    def text(self, key: str) -> str:
        """The attribute's expression, or ABSENT."""
        if (kept := _KEPT.get(key)) is not None:
            value = kept[1](self)
            if value is not None:
                return value.text if isinstance(value, Expr) else _spelt(value)
            if key not in _SUBMITTED_AT_FIRST:
                return ABSENT
        return self._submitted(key)

    def _submitted(self, key: str) -> str:
        found = self._layer.get(key) or self.cluster.layer.get(key)
        if found is None:
            return ABSENT
        value = found[1]
        if isinstance(value, str):
            return value
        self.varied = True
        return self.block.cell(value, self.proc)

    def varies(self, key: str) -> bool:
        """Whether the attribute's own text can differ within the span."""
        if key in _KEPT and key not in _SUBMITTED_AT_FIRST:
            if key in _STALL_KEYS:
                return self.cluster.traffic.is_stuck and any(map(self.varies, traffic.PATH_KEYS))
            return key in _NUMBERED
        found = self._layer.get(key)
        return found is not None and not isinstance(found[1], str)

    def spelling(self, key: str) -> str:
        found = _KEPT.get(key) or self._layer.get(key) or self.cluster.layer.get(key)
        return found[0] if found else key

    def keys(self) -> set[str]:
        """Every attribute that the job may have."""
        return {*_KEPT, *self._layer, *self.cluster.layer}

    def closure(self, keys: Iterable[str]) -> dict[str, str]:
        """The texts of these attributes and of all that they refer to, near or far."""
        texts: dict[str, str] = {}
        pending = list(keys)
        while pending:
            if (key := pending.pop()) not in texts:
                texts[key] = text = self.text(key)
                pending.extend(self.referred_to(text))
        return texts

    def referred_to(self, text: str) -> Iterable[str]:
        if PLAIN_LITERAL.fullmatch(text):
            return ()
        found = references(_parse(text))
        return self.keys() if found.dynamic else found.my | found.bare

    def stretch(self, start: int, stop: int, judge: Callable[["Job"], T]) -> tuple[T, int]:
        """The verdict on job `start`, and the proc before which it holds as far as a bounded look shows."""
        self.proc, self.varied = start, False
        verdict = judge(self)
        if self.varied:
            stop = min(stop, start + STRETCH_JOBS)
            for self.proc in range(start + 1, stop):
                if judge(self) != verdict:
                    stop = self.proc
                    break
        self.proc = start
        return verdict, stop

    def stuck(self) -> Stuck | None:
        """The path that does not answer, if the job or its log is waiting for one."""
        known = self.cluster.traffic
        if not known.is_stuck:
            return None
        run, owner = self.run, self.cluster.owner
        stalls = known.stalls_for(owner, [run.host.life] if run else known.by_life)
        own = next((stuck for stuck in stalls if run and stuck.run == run.id), None)
        if found := own or known.caught.get((self.span.cluster, self.span.start)):
            return found
        paths = traffic.needed_paths(self) if self.span.status is Status.IDLE else []
        log = files.log_path(self)
        return traffic.first_covering(stalls, paths) or traffic.first_covering(
            known.stalls_for(owner, ()), [log] if log else []
        )

    def ad(self) -> Ad:
        ad = {}
        for key, (name, value) in (self.cluster.layer | self._layer).items():
            if key not in _KEPT and (
                text := value if isinstance(value, str) else self.block.cell(value, self.proc)
            ):
                ad[name] = text
        for key, (name, read) in _KEPT.items():
            if (kept := read(self)) is not None:
                ad[name] = kept.text if isinstance(kept, Expr) else _spelt(kept)
            elif key in _SUBMITTED_AT_FIRST and (text := self._submitted(key)):
                ad[name] = text
        return ad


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


def node_outcomes(gang: Gang) -> list[str]:
    ends = sorted(gang.ends, key=lambda end: end.node)
    return [f"Node {end.node} on {gang.slots[end.node].partition('@')[2]} {end.outcome}" for end in ends]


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
    HoldCode.JOB_DURATION: "JobDurationExceeded",
    HoldCode.EXECUTE_DURATION: "JobExecuteExceeded",
}

# The attributes that the scheduler keeps. None means absent.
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
_KEPT = {name.lower(): (name, read) for name, read in _ATTRIBUTES.items()}
# The submitted estimate stands until a run has been measured.
_SUBMITTED_AT_FIRST = frozenset({"diskusage", "imagesize"})
_NUMBERED = frozenset({"procid", "globaljobid"})
_STALL_KEYS = frozenset({"stuckpath", "stucksince"})
KEPT_KEYS = frozenset(_KEPT) - _SUBMITTED_AT_FIRST
