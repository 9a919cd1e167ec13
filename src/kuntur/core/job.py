"""A job's ad, put together on demand from its cluster, its block, its span and its run."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TypeVar

from msgspec.structs import replace

from kuntur.classad.engine import Expr, binding_of, parse_or_error, references, value_text
from kuntur.core import files, traffic
from kuntur.core.job_attributes import (
    KEPT,
    KEPT_KEYS,
    NUMBERED,
    OF_FIRST_START,
    STALL_KEYS,
    SUBMITTED_AT_FIRST,
)
from kuntur.core.traffic import Stuck, Traffic
from kuntur.protocol.jobs import (
    ABSENT,
    PARALLEL_UNIVERSE,
    SPOOLED,
    Ad,
    ClusterSpec,
    Column,
    JobBlock,
    Status,
)
from kuntur.protocol.records import ClusterRecord, Phase, Run, Span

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


class Cluster:
    """A submitted cluster, indexed for look-ups that ignore case.

    `keys` are all the attributes that any of its jobs has been given, which lets most skip most features.
    """

    __slots__ = (
        "_firsts",
        "_layers",
        "bucket",
        "first_ad",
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
        self.traffic: Traffic = traffic or Traffic()
        self.spec: ClusterSpec = record.spec
        self.id: int = record.spec.cluster
        self.owner: str = record.owner
        self.submitted: int = record.submitted
        self.bucket: str = record.bucket
        self.pool: str = pool
        self.layer = _layer(record.spec.ad)
        self._firsts = [block.first for block in record.spec.blocks]
        self._layers = [_layer(block.ad, block.columns) for block in record.spec.blocks]
        self.is_gang: bool = self.layer.get("jobuniverse", ("", ""))[1] == PARALLEL_UNIVERSE
        self.first_ad: tuple[JobBlock, Ad] | None = None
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
        self.cluster: Cluster = cluster
        self.span: Span = span
        self.run: Run | None = run
        self.proc: int = span.start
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
        if (kept := KEPT.get(key)) is not None:
            value = kept[1](self)
            if value is not None or key not in SUBMITTED_AT_FIRST:
                return value
        text = self._submitted(key)
        return binding_of(text) if text else None

    def text(self, key: str) -> str:
        """The attribute's expression, or ABSENT."""
        if (kept := KEPT.get(key)) is not None:
            value = kept[1](self)
            if value is not None:
                return value.text if isinstance(value, Expr) else _spelt(value)
            if key not in SUBMITTED_AT_FIRST:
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
        if key in KEPT and key not in SUBMITTED_AT_FIRST:
            if key in STALL_KEYS:
                return self.cluster.traffic.is_stuck and any(map(self.varies, traffic.PATH_KEYS))
            return key in NUMBERED
        found = self._layer.get(key)
        return found is not None and not isinstance(found[1], str)

    def spelling(self, key: str) -> str:
        found = KEPT.get(key) or self._layer.get(key) or self.cluster.layer.get(key)
        return found[0] if found else key

    def keys(self) -> set[str]:
        """Every attribute that the job may have."""
        return {*KEPT, *self._layer, *self.cluster.layer}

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
        # Admission tries a column with one job's number. With another's, the text may not parse.
        found = references(parse_or_error(text))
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

    def needed_paths(self) -> list[bytes]:
        """With the pool's buckets that the job cannot start without."""
        buckets = (self.cluster.bucket, *(kept.bucket for kept in self.span.checkpoints[:1]))
        return [*traffic.needed_paths(self), *(bucket.encode() for bucket in buckets if bucket)]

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
        paths = self.needed_paths() if self.span.status is Status.IDLE else []
        log = files.log_path(self)
        return traffic.first_covering(stalls, paths) or traffic.first_covering(
            known.stalls_for(owner, ()), [log] if log else []
        )

    def ad(self) -> Ad:
        if not self._is_starting_for_the_first_time():
            return self._whole_ad()
        # Such jobs differ in little, and to read every attribute of each would slow short jobs down.
        known = self.cluster.first_ad
        if known is None or known[0] is not self.block:
            known = self.cluster.first_ad = (self.block, self._whole_ad())
        ad = known[1].copy()
        for name, column in self.block.columns.items():
            if name.lower() not in KEPT_KEYS:
                ad[name] = self.block.cell(column, self.proc)
                if not ad[name]:
                    del ad[name]
        for name, read in OF_FIRST_START:
            if (kept := read(self)) is None:
                ad.pop(name, None)
            else:
                ad[name] = kept.text if isinstance(kept, Expr) else _spelt(kept)
        return ad

    def _is_starting_for_the_first_time(self) -> bool:
        run, span, known = self.run, self.span, self.cluster.traffic
        if run is None or run.phase is not Phase.STARTING or run.node is not None or run.claim.attributes:
            return False
        is_quiet = not known.is_stuck and run.id not in known.moving and span.status is Status.RUNNING
        return is_quiet and span.edition == 1 and span.last_hold is None and self.block.count > 1

    def _whole_ad(self) -> Ad:
        ad = {}
        for key, (name, value) in (self.cluster.layer | self._layer).items():
            if key not in KEPT and (
                text := value if isinstance(value, str) else self.block.cell(value, self.proc)
            ):
                ad[name] = text
        for key, (name, read) in KEPT.items():
            if (kept := read(self)) is not None:
                ad[name] = kept.text if isinstance(kept, Expr) else _spelt(kept)
            elif key in SUBMITTED_AT_FIRST and (text := self._submitted(key)):
                ad[name] = text
        return ad
