"""Pairs idle jobs with machines. Jobs that look the same to every machine are matched as one group."""

import heapq
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from sortedcontainers import SortedList

from kuntur.classad.engine import Expr, TextScope, evaluate_attribute, is_true, parse, references
from kuntur.core import values
from kuntur.core.clock import Now
from kuntur.core.job import PLAIN_LITERAL, Job
from kuntur.core.machine import Machine, Offer
from kuntur.core.queue import Journal, Queue
from kuntur.core.sharing import SharingRules
from kuntur.protocol.jobs import ABSENT, Status
from kuntur.protocol.records import Run, Snapshot, Span
from kuntur.protocol.resources import Claim, Resources

REQUESTS = ("requestcpus", "requestmemory", "requestdisk")
ALWAYS_SIGNIFICANT = frozenset({"requirements", "jobprio", "owner", *REQUESTS})
REFUSALS_KEPT = 50_000
STALE_JOBS_KEPT = 1000
SORTED_AT_ONCE = 2000

Signature = tuple[tuple[str, str], ...]
Place = tuple[int, int, int, int]


class Group:
    """`waiting` is a heap of (cluster, next proc, the entry's number, index of that proc).

    Nothing is taken out of it when a job is held or removed: jobs are checked as they come up.
    `least` is as much of the request as is known to hold for any machine at any time.
    """

    __slots__ = ("_ad", "_is_fixed", "least", "number", "owner", "place", "priority", "signature", "waiting")

    def __init__(self, number: int, signature: Signature, owner: str) -> None:
        self.number = number
        self.signature = signature
        self.owner = owner
        self._ad: TextScope | None = None
        self._is_fixed: bool | None = None
        texts = dict(signature)
        self.least = Resources(*[_plain_number(texts[key]) or 1 for key in REQUESTS])
        priority = _plain_number(texts["jobprio"])
        self.priority = (values.whole(self.ad, "jobprio") or 0) if priority is None else priority
        self.waiting: list[Place] = []
        self.place: Place | None = None

    @property
    def ad(self) -> TextScope:
        if self._ad is None:
            self._ad = TextScope({key: text for key, text in self.signature if text != ABSENT})
        return self._ad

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
        request = self.least if self._is_fixed else self.request(offer, wall)
        if self._is_fixed is None:
            self._is_fixed = self._has_fixed_request()
            self.least = request if self._is_fixed else self.least
        if not offer.size.covers(request):
            return None
        return request if self.accepts(offer, wall) and self.is_accepted(offer, wall) else None

    def _has_fixed_request(self) -> bool:
        pending, seen = list(REQUESTS), set(REQUESTS)
        while pending:
            if isinstance(expression := self.ad.lookup(pending.pop()), Expr):
                found = references(expression)
                reads_machine = found.target or any(self.ad.lookup(key) is None for key in found.bare)
                if reads_machine or found.volatile or found.dynamic:
                    return False
                pending += (found.my | found.bare) - seen
                seen.update(pending)
        return True


def _plain_number(text: str) -> int | None:
    return int(text) if text.isdigit() and PLAIN_LITERAL.fullmatch(text) else None


class Entry(Struct, frozen=True):
    """Jobs of one span that joined a group together, in one `edition` of it.

    A job that becomes idle again has a later edition, and gets a new entry, perhaps in another group.
    """

    group: Group
    procs: Sequence[int]
    edition: int

    def stands_for(self, span: Span) -> bool:
        return span.status is Status.IDLE and span.edition == self.edition


class Match(NamedTuple):
    span: Span
    machine: Machine
    allocation: Resources
    claim: Claim


class Matchmaker:
    """`suitable` keeps, for analysis, whether any of the machines `judged` could run a group's jobs."""

    def __init__(
        self, queue: Queue, journal: Journal, snapshot: Snapshot, rules: SharingRules, now: Now
    ) -> None:
        self._queue = queue
        self._rules = rules
        self._significant = ALWAYS_SIGNIFICANT
        self._all_are_significant = False
        self._serial = 0
        self._by_signature: dict[Signature, Group] = {}
        self._groups: dict[int, Group] = {}
        self._entries: dict[int, dict[int, Entry]] = {}
        self._jobs_entered = 0
        self._lines: dict[str, SortedList[Place]] = {}
        self._fresh: dict[Group, None] = {}
        self._stirred: dict[Machine, None] = {}
        self._refusals: dict[Machine, dict[Resources, set[int]]] = {}
        self._refusal_count = 0
        self.unsorted: deque[tuple[Job, range]] = deque()
        self.judged: list[Machine] = []
        self.suitable: dict[int, bool] = {}
        self.cpus_in_use: Counter[str] = Counter()

    def reconfigure(self, rules: SharingRules, now: Now) -> None:
        self._rules = rules

    def on_started(self, run: Run, now: Now) -> None:
        """The run holds its resources from now on, or held them before the scheduler restarted."""
        self.cpus_in_use[run.owner] += run.allocation.cpus

    def on_freed(self, run: Run, machine: Machine, now: Now) -> None:
        self.cpus_in_use[run.owner] -= run.allocation.cpus
        self.stir(machine)

    def observe(self, machine: Machine, conditions: dict[str, int | float]) -> None:
        """Takes in the numbers of a machine's ad that change."""

    def every_second(self, machines: Iterable[Machine], now: Now) -> list[tuple[Run, str]]:
        """The runs that must now make way for others, each with the reason."""
        return []

    def groups(self) -> Iterable[Group]:
        return self._groups.values()

    def entries(self, cluster: int) -> Iterable[Entry]:
        return self._entries.get(cluster, {}).values()

    def enqueue(self, span: Span) -> None:
        """Call it once, each time that jobs become idle."""
        job = self._queue.job(span)
        if job.run:
            return  # Released while its run is still being stopped. The eviction brings it back here.
        procs = range(span.start, span.stop)
        if span.count > SORTED_AT_ONCE and any(job.varies(key) for key, _ in self._signature(job)):
            job = job.frozen()
            later = range(SORTED_AT_ONCE, span.count, SORTED_AT_ONCE)
            self.unsorted.extend((job, procs[index : index + SORTED_AT_ONCE]) for index in later)
            procs = procs[:SORTED_AT_ONCE]
        self._sort(job, procs)

    def sort_some(self) -> None:
        """Jobs that must be looked at one by one join their groups a slice at a time."""
        if self.unsorted:
            self._sort(*self.unsorted.popleft())

    def _sort(self, job: Job, some: range) -> None:
        span = job.span
        if span.cluster not in self._queue.clusters:
            return
        entries = self._entries.setdefault(span.cluster, {})
        self._jobs_entered += len(some)
        for signature, procs in self.partition(job, some).items():
            self._serial += 1
            if (group := self._by_signature.get(signature)) is None:
                group = Group(self._serial, signature, job.cluster.owner)
                self._by_signature[signature] = self._groups[group.number] = group
            entries[self._serial] = Entry(group, procs, span.edition)
            heapq.heappush(group.waiting, (span.cluster, procs[0], self._serial, 0))
            self._fresh[group] = None
            self._line_up(group)

    def _signature(self, job: Job) -> Signature:
        keys = self._significant | job.keys() if self._all_are_significant else self._significant
        return tuple(sorted(job.closure(keys).items()))

    def partition(self, job: Job, procs: range) -> dict[Signature, Sequence[int]]:
        """Sorts some of a span's jobs by what matching can see of them."""
        job.proc = procs[0]
        first = self._signature(job)
        varying = {index: key for index, (key, _) in enumerate(first) if job.varies(key)}
        if not varying:
            return {first: procs}
        # Jobs whose own values refer to the same attributes as the first job's differ only in those values.
        referred = [job.referred_to(first[index][1]) for index in varying]
        parts: defaultdict[Signature, list[int]] = defaultdict(list)
        known: dict[tuple[str, ...], list[int]] = {}
        pairs = list(first)
        for job.proc in procs:
            cells = tuple(map(job.text, varying.values()))
            if (part := known.get(cells)) is None:
                if list(map(job.referred_to, cells)) == referred:
                    for (index, key), cell in zip(varying.items(), cells, strict=True):
                        pairs[index] = (key, cell)
                    part = known[cells] = parts[tuple(pairs)]
                else:
                    part = parts[self._signature(job)]
            part.append(job.proc)
        return dict(parts)

    def welcome(self, machine: Machine) -> None:
        """Takes in a new ad. If it looks at job attributes that no machine did, groups are formed anew."""
        own = {*map(str.lower, machine.ad), *Resources.__struct_fields__}
        # A job's requirements can lead to any of the machine's expressions, not only to START.
        found = [references(parse(text)) for text in machine.ad.values() if not PLAIN_LITERAL.fullmatch(text)]
        asked_for = {name for each in found for name in each.target | (each.bare - own)}
        asks_for_all = any(each.dynamic for each in found)
        self._refusals.pop(machine, None)
        self.suitable.clear()
        self.stir(machine)
        if not asked_for <= self._significant or (asks_for_all and not self._all_are_significant):
            self._significant |= asked_for
            self._all_are_significant |= asks_for_all
            self.regroup()

    def regroup(self) -> None:
        for index in (self._by_signature, self._groups, self._entries, self._lines, self._fresh):
            index.clear()
        self.unsorted.clear()
        self._jobs_entered = 0
        self.forget_refusals()
        for span in self._queue.spans():
            if span.status is Status.IDLE:
                self.enqueue(span)

    def stir(self, machine: Machine) -> None:
        """Notes that the machine may now take jobs that it would not before."""
        self._stirred[machine] = None

    def forget_refusals(self) -> None:
        self._refusals.clear()
        self._refusal_count = 0
        self.suitable.clear()

    def matches(self, machines: Iterable[Machine], now: Now) -> Iterator[Match]:
        """Each job must be started, or else taken out of the line, before the next one is asked for."""
        wall = now.wall
        # Held and removed jobs that fit no machine never come up, and would stay for ever.
        if self._jobs_entered > 2 * self._queue.totals[Status.IDLE] + STALE_JOBS_KEPT:
            self.regroup()
        stirred, self._stirred = self._stirred, {}
        fresh, self._fresh = self._fresh, {}
        for machine in machines if fresh else stirred:
            # A machine on which nothing has changed has already turned down the older groups.
            if machine.is_open and (machine in stirred or self._first_fit(machine, fresh, wall)):
                while machine.is_open and (match := self._next_for(machine, wall)):
                    yield Match(match[0], machine, machine.allot(match[1]), Claim())

    def _next_for(self, machine: Machine, wall: float) -> tuple[Span, Resources] | None:
        """The owner with the fewest CPUs goes first, and each owner's jobs by priority, then by age."""
        for owner in sorted(self._lines, key=self.cpus_in_use.__getitem__):
            line, reached = self._lines[owner], None
            while found := self._first_fit(machine, (self._groups[p[3]] for p in line.irange(reached)), wall):
                group, request = found
                reached = group.place
                span = self._take(group)
                self._line_up(group)
                if span:
                    return span, request
        return None

    def _first_fit(
        self, machine: Machine, groups: Iterable[Group], wall: float
    ) -> tuple[Group, Resources] | None:
        if self._refusal_count > REFUSALS_KEPT + 8 * len(self._groups):
            self.forget_refusals()
        offer = Offer(machine, machine.free)
        refused = self._refusals.get(machine, {}).get(offer.size, ())
        for group in groups:
            if offer.size.covers(group.least) and group.waiting and group.number not in refused:
                if request := group.fit(offer, wall):
                    return group, request
                self._refusals.setdefault(machine, {}).setdefault(offer.size, set()).add(group.number)
                self._refusal_count += 1
        return None

    def _take(self, group: Group) -> Span | None:
        """The group's first job if it can start. Otherwise passes over it and its like."""
        cluster, proc, number, index = heapq.heappop(group.waiting)
        entry = self._entries[cluster][number]
        span = self._queue.at_or_after(cluster, proc)
        taken = None
        if span is None or span.cluster != cluster:
            following = len(entry.procs)
        elif span.start > proc:
            following = bisect_left(entry.procs, span.start, index)
        elif not entry.stands_for(span):
            following = bisect_left(entry.procs, span.stop, index)
        else:
            taken, following = self._queue.isolate(cluster, proc, proc + 1), index + 1
        self._jobs_entered -= following - index
        if following < len(entry.procs):
            heapq.heappush(group.waiting, (cluster, entry.procs[following], number, following))
        else:
            del self._entries[cluster][number]
            if not self._entries[cluster]:
                del self._entries[cluster]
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
