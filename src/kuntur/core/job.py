"""A job's ad, put together on demand from its cluster, its block, its span and its run."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import lru_cache

from msgspec.structs import replace

from kuntur.classad.engine import Expr, ExpressionError, parse, references, value_text
from kuntur.protocol.jobs import ABSENT, Ad, Column, JobBlock, Status
from kuntur.protocol.records import ClusterRecord, Phase, Run, Span

Scalar = bool | int | float | str
Layer = dict[str, tuple[str, str | Column]]

# Most values are of these forms, and recognising them is far cheaper than parsing. ABSENT is one.
PLAIN_LITERAL = re.compile(r'0|[1-9][0-9]{0,17}|"[^"\\\x00-\x1f]{0,4096}"|true|false|')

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
    """A submitted cluster, indexed for look-ups that ignore case."""

    __slots__ = ("_firsts", "_layers", "id", "layer", "owner", "pool", "spec", "submitted")

    def __init__(self, record: ClusterRecord, pool: str) -> None:
        self.spec = record.spec
        self.id = record.spec.cluster
        self.owner = record.owner
        self.submitted = record.submitted
        self.pool = pool
        self.layer = _layer(record.spec.ad)
        self._firsts = [block.first for block in record.spec.blocks]
        self._layers = [_layer(block.ad, block.columns) for block in record.spec.blocks]

    def block_of(self, proc: int) -> tuple[JobBlock, Layer]:
        index = bisect_right(self._firsts, proc) - 1
        return self.spec.blocks[index], self._layers[index]


class Job:
    """The ad of job `proc`, as a ClassAd scope. Move `proc` to look at the span's other jobs.

    `varied` is set when a look-up reads something that can differ within the span. As long as it is
    clear, what was computed for one job holds for all of them.
    """

    __slots__ = ("_layer", "block", "cluster", "proc", "run", "span", "varied")

    def __init__(self, cluster: Cluster, span: Span, run: Run | None = None) -> None:
        self.cluster = cluster
        self.span = span
        self.run = run
        self.proc = span.start
        self.block, self._layer = cluster.block_of(span.start)
        self.varied = False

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
    return job.run if job.span.status is Status.RUNNING else None


def _transferring(job: Job, *phases: Phase) -> bool | None:
    run = _live_run(job)
    return run.phase in phases if run and run.transfers else None


def _memory_usage(job: Job) -> Expr | None:
    return parse("((ResidentSetSize + 1023) / 1024)") if job.span.usage else None


# The attributes that the scheduler keeps. None means absent.
_ATTRIBUTES: dict[str, Callable[[Job], Expr | Scalar | None]] = {
    "BytesRecvd": lambda j: float(j.span.bytes_received) if j.span.runs else None,
    "BytesSent": lambda j: float(j.span.bytes_sent) if j.span.runs else None,
    "ClusterId": lambda j: j.cluster.id,
    "CommittedTime": lambda j: int(j.span.committed_seconds),
    "CompletionDate": lambda j: j.span.entered if j.span.status is Status.COMPLETED else None,
    "CpusProvisioned": lambda j: j.span.allocation.cpus if j.span.allocation else None,
    "CumulativeRemoteSysCpu": lambda j: j.span.total_cpu.system,
    "CumulativeRemoteUserCpu": lambda j: j.span.total_cpu.user,
    "CumulativeSlotTime": lambda j: j.span.slot_seconds,
    "CumulativeSuspensionTime": lambda j: 0,
    "CurrentHosts": lambda j: 1 if _live_run(j) else 0,
    "DiskProvisioned": lambda j: j.span.allocation.disk if j.span.allocation else None,
    "DiskUsage": lambda j: j.span.usage.disk_kib or None if j.span.usage else None,
    "EnteredCurrentStatus": lambda j: j.span.entered,
    "ExitBySignal": lambda j: j.span.exit is not None and j.span.exit.by_signal,
    "ExitCode": lambda j: j.span.exit.code if j.span.exit and not j.span.exit.by_signal else None,
    "ExitSignal": lambda j: j.span.exit.code if j.span.exit and j.span.exit.by_signal else None,
    "ExitStatus": lambda j: 0,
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
    "LastHoldReason": lambda j: j.span.last_hold.reason if j.span.last_hold else None,
    "LastHoldReasonCode": lambda j: j.span.last_hold.code if j.span.last_hold else None,
    "LastHoldReasonSubCode": lambda j: j.span.last_hold.subcode if j.span.last_hold else None,
    "LastJobStatus": lambda j: j.span.last_status or None,
    "LastRemoteHost": lambda j: j.span.last_host,
    "LastRemoteWallClockTime": lambda j: j.span.last_wall_seconds,
    "MemoryProvisioned": lambda j: j.span.allocation.memory if j.span.allocation else None,
    "MemoryUsage": _memory_usage,
    "MyType": lambda j: "Job",
    "NumHolds": lambda j: j.span.holds or None,
    "NumJobCompletions": lambda j: j.span.completions,
    "NumJobMatches": lambda j: j.span.runs or None,
    "NumJobStarts": lambda j: j.span.starts,
    "NumShadowStarts": lambda j: j.span.runs or None,
    "Owner": lambda j: j.cluster.owner,
    "ProcId": _proc,
    "QDate": lambda j: j.cluster.submitted,
    "ReleaseReason": lambda j: j.span.release_reason,
    "RemoteHost": lambda j: run.slot_name if (run := _live_run(j)) else None,
    "RemoteSysCpu": lambda j: j.span.usage.system_seconds if j.span.usage else 0.0,
    "RemoteUserCpu": lambda j: j.span.usage.user_seconds if j.span.usage else 0.0,
    "RemoteWallClockTime": lambda j: j.span.wall_seconds,
    "RemoveReason": lambda j: j.span.remove_reason,
    "ResidentSetSize": lambda j: j.span.usage.resident_kib if j.span.usage else None,
    "ShadowBday": lambda j: j.span.current_start if _live_run(j) else None,
    "StartdIpAddr": lambda j: run.host.address if (run := _live_run(j)) else None,
    "TargetType": lambda j: "Machine",
    "TotalSubmitProcs": lambda j: j.cluster.spec.count,
    "TransferringInput": lambda j: _transferring(j, Phase.STARTING),
    "TransferringOutput": lambda j: _transferring(j, Phase.DELIVERING, Phase.PUBLISHING),
    "User": lambda j: f"{j.cluster.owner}@{j.cluster.pool.rpartition('@')[2]}",
}
_KEPT = {name.lower(): (name, read) for name, read in _ATTRIBUTES.items()}
# The submitted estimate stands until a run has been measured.
_SUBMITTED_AT_FIRST = frozenset({"diskusage", "imagesize"})
_NUMBERED = frozenset({"procid", "globaljobid"})
