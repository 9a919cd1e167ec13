"""Pairs idle jobs with machines. Jobs that look the same to every machine are matched as one group."""

import heapq
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sortedcontainers import SortedList

from kuntur.classad.engine import TextScope, evaluate_attribute, is_true, parse, references
from kuntur.core import values
from kuntur.core.job import Job
from kuntur.core.machine import Machine, Offer
from kuntur.core.queue import Queue
from kuntur.protocol.jobs import ABSENT, Status
from kuntur.protocol.link import Resources
from kuntur.protocol.records import Span

REQUESTS = ("requestcpus", "requestmemory", "requestdisk")
ALWAYS_SIGNIFICANT = frozenset({"requirements", "jobprio", "owner", *REQUESTS})
REFUSALS_KEPT = 50_000

Signature = tuple[tuple[str, str], ...]
Place = tuple[int, int, int, int]


class Group:
    """`waiting` is a heap of (cluster, next proc, tie-break, index of that proc, procs).

    Nothing is taken out of it when a job is held or removed: jobs are checked as they come up.
    """

    def __init__(self, number: int, signature: Signature, owner: str) -> None:
        self.number = number
        self.signature = signature
        self.owner = owner
        self.ad = TextScope({key: text for key, text in signature if text != ABSENT})
        self.priority = values.whole(self.ad, "jobprio") or 0
        self.waiting: list[tuple[int, int, int, int, Sequence[int]]] = []
        self.place: Place | None = None

    def request(self, offer: Offer, wall: float) -> Resources:
        cpus, memory, disk = (max(1, values.whole(self.ad, key, offer, wall) or 1) for key in REQUESTS)
        return Resources(cpus, memory, disk)

    def accepts(self, offer: Offer, wall: float) -> bool:
        return self.ad.lookup("requirements") is None or is_true(
            evaluate_attribute("requirements", self.ad, offer, now=wall)
        )

    def is_accepted(self, offer: Offer, wall: float) -> bool:
        return is_true(evaluate_attribute("requirements", offer, self.ad, now=wall))

    def fit(self, offer: Offer, wall: float) -> Resources | None:
        """What one of these jobs needs of the offer, if each side will have the other."""
        request = self.request(offer, wall)
        if offer.size.covers(request) and self.accepts(offer, wall) and self.is_accepted(offer, wall):
            return request
        return None


class Matchmaker:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._significant = ALWAYS_SIGNIFICANT
        self._serial = 0
        self._by_signature: dict[Signature, Group] = {}
        self._groups: dict[int, Group] = {}
        self._lines: dict[str, SortedList[Place]] = {}
        self._fresh: set[int] = set()
        self._stirred: dict[Machine, None] = {}
        self._refusals: dict[tuple[Machine, Resources], set[int]] = {}
        self._refusal_count = 0
        self.cpus_in_use: Counter[str] = Counter()

    def groups(self) -> Iterable[Group]:
        return self._groups.values()

    def enqueue(self, span: Span) -> None:
        job = self._queue.job(span)
        for signature, procs in self.partition(job, range(span.start, span.stop)).items():
            self._serial += 1
            if (group := self._by_signature.get(signature)) is None:
                group = Group(self._serial, signature, job.cluster.owner)
                self._by_signature[signature] = self._groups[group.number] = group
            heapq.heappush(group.waiting, (span.cluster, procs[0], self._serial, 0, procs))
            self._fresh.add(group.number)
            self._line_up(group)

    def _signature(self, job: Job) -> tuple[Signature, list[str]]:
        signature = tuple(sorted(job.closure(self._significant).items()))
        return signature, [key for key, _ in signature if job.varies(key)]

    def partition(self, job: Job, procs: range) -> dict[Signature, Sequence[int]]:
        """Sorts some of a span's jobs by what matching can see of them."""
        job.proc = procs[0]
        signature, varying = self._signature(job)
        if not varying:
            return {signature: procs}
        parts: defaultdict[Signature, list[int]] = defaultdict(list)
        known: dict[tuple[str, ...], list[int]] = {}
        for job.proc in procs:
            cells = tuple(map(job.text, varying))
            if (part := known.get(cells)) is None:
                signature, also_varying = self._signature(job)
                part = parts[signature]
                if also_varying == varying:
                    known[cells] = part
            part.append(job.proc)
        return dict(parts)

    def welcome(self, machine: Machine) -> None:
        """Takes in a new ad. If it looks at job attributes that no machine did, groups are formed anew."""
        asked_for: set[str] = set()
        pending, seen = ["requirements"], set()
        while pending:
            key = pending.pop()
            if key not in seen and (text := _text_of(machine, key)) is not None:
                seen.add(key)
                found = references(parse(text))
                asked_for |= found.target | {name for name in found.bare if not _text_of(machine, name)}
                pending.extend(found.my | found.bare)
        self.forget_refusals()
        self.stir(machine)
        if not asked_for <= self._significant:
            self._significant |= asked_for
            self.regroup()

    def regroup(self) -> None:
        for index in (self._by_signature, self._groups, self._lines, self._fresh):
            index.clear()
        for span in self._queue.spans():
            if span.status is Status.IDLE:
                self.enqueue(span)

    def stir(self, machine: Machine) -> None:
        """Notes that the machine may now take jobs that it would not before."""
        self._stirred[machine] = None

    def forget_refusals(self) -> None:
        self._refusals.clear()
        self._refusal_count = 0

    def matches(self, machines: Iterable[Machine], wall: float) -> Iterator[tuple[Span, Machine, Resources]]:
        """Each job must be started before the next one is asked for."""
        stirred, self._stirred = self._stirred, {}
        fresh, self._fresh = self._fresh, set()
        for machine in machines if fresh else stirred:
            # A machine on which nothing has changed has already turned down the older groups.
            candidates = None if machine in stirred else fresh
            while machine.is_open and (match := self._next_for(machine, candidates, wall)):
                yield match[0], machine, match[1]

    def _next_for(
        self, machine: Machine, candidates: set[int] | None, wall: float
    ) -> tuple[Span, Resources] | None:
        offer = Offer(machine, machine.free)
        while found := self._first_fit(machine, offer, candidates, wall):
            group, request = found
            span = self._take(group)
            self._line_up(group)
            if span:
                return span, request
        return None

    def _first_fit(
        self, machine: Machine, offer: Offer, candidates: set[int] | None, wall: float
    ) -> tuple[Group, Resources] | None:
        """The owner with the fewest CPUs goes first, and each owner's jobs by priority, then by age."""
        if self._refusal_count > REFUSALS_KEPT + 8 * len(self._groups):
            self.forget_refusals()
        refused = self._refusals.get((machine, offer.size), ())
        for owner in sorted(self._lines, key=self.cpus_in_use.__getitem__):
            for *_, number in self._lines[owner]:
                if number not in refused and (candidates is None or number in candidates):
                    if request := self._groups[number].fit(offer, wall):
                        return self._groups[number], request
                    self._refusals.setdefault((machine, offer.size), set()).add(number)
                    self._refusal_count += 1
        return None

    def _take(self, group: Group) -> Span | None:
        """The group's first job if it can start. Otherwise passes over it and its like."""
        cluster, proc, tie_break, index, procs = heapq.heappop(group.waiting)
        span = self._queue.at_or_after(cluster, proc)
        taken = None
        if span is None or span.cluster != cluster:
            index = len(procs)
        elif span.start > proc:
            index = bisect_left(procs, span.start, index)
        elif span.status is not Status.IDLE or (cluster, proc) in self._queue.current_runs:
            index = bisect_left(procs, span.stop, index)
        else:
            taken = self._queue.isolate(cluster, proc, proc + 1)
            index += 1
            # The entry may date from before the job's last run, which can have changed its needs.
            if taken.runs + taken.holds and self._signature(self._queue.job(taken))[0] != group.signature:
                taken = None
        if index < len(procs):
            heapq.heappush(group.waiting, (cluster, procs[index], tie_break, index, procs))
        return taken

    def _line_up(self, group: Group) -> None:
        if (line := self._lines.get(group.owner)) is None:
            line = self._lines[group.owner] = SortedList()
        if group.place:
            line.remove(group.place)
        if group.waiting:
            group.place = (-group.priority, *group.waiting[0][:2], group.number)
            line.add(group.place)
        else:
            del self._by_signature[group.signature], self._groups[group.number]
            if not line:
                del self._lines[group.owner]

    def idle_jobs(self, group: Group, clusters: set[int]) -> Iterator[tuple[int, Sequence[int]]]:
        """The group's jobs in these clusters that are still idle. A job may come more than once."""
        for cluster, _, _, index, procs in group.waiting:
            while cluster in clusters and index < len(procs):
                span = self._queue.at_or_after(cluster, procs[index])
                if span is None or span.cluster != cluster:
                    break
                first, index = bisect_left(procs, span.start, index), bisect_left(procs, span.stop, index)
                if span.status is Status.IDLE and first < index:
                    yield cluster, procs[first:index]


def _text_of(machine: Machine, key: str) -> str | None:
    return next((text for name, text in machine.ad.items() if name.lower() == key), None)
