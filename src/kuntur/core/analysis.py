"""Explains why no machine takes a job."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import islice

from kuntur.classad.engine import Expr, conjuncts, evaluate, is_true, references, value_text
from kuntur.core.job import Job
from kuntur.core.machine import Machine, Offer
from kuntur.core.matching import Entry, Group, Signature
from kuntur.core.queue import Queue
from kuntur.core.selection import Ranges
from kuntur.core.state import State
from kuntur.core.values import readable
from kuntur.protocol.api import Analysis, Condition
from kuntur.protocol.jobs import Status
from kuntur.protocol.records import Span

# Bounds the evaluations of one answer. Groups beyond it count as able to run until a later answer gets there.
PAIRS_MAX = 1000
VALUES_SHOWN = 4

_UNIT_BYTES = {"cpus": 0, "memory": 1 << 20, "disk": 1 << 10}
_UNITS = ((1 << 40, "TB"), (1 << 30, "GB"), (1 << 20, "MB"), (1 << 10, "KB"))


def _connected(state: State) -> list[Machine]:
    return [machine for machine in state.machines.values() if machine.link is not None]


def _emptied(machines: Iterable[Machine]) -> list[Offer]:
    return [Offer(machine, machine.capacity) for machine in machines]


def unmatched(state: State, clusters: list[int]) -> tuple[int, str]:
    """How many idle jobs of these clusters no machine could ever run, and why not, for the first."""
    machines, matchmaker, wall = _connected(state), state.matchmaker, state.now.wall
    if matchmaker.judged != machines:
        matchmaker.judged = machines
        matchmaker.suitable.clear()
    offers, suitable, budget = _emptied(machines), matchmaker.suitable, PAIRS_MAX
    sizes = {offer.size for offer in offers}

    def is_stuck(group: Group) -> bool:
        nonlocal budget
        if group.number not in suitable:
            if not any(size.covers(group.least) for size in sizes):
                suitable[group.number] = False
            elif budget > 0:
                tried = next((n for n, offer in enumerate(offers, 1) if group.fit(offer, wall)), 0)
                budget -= tried or len(offers)
                suitable[group.number] = tried > 0
        return not suitable.get(group.number, True)

    total, reason = 0, ""
    for cluster in dict.fromkeys(clusters):
        stuck = (entry for entry in matchmaker.entries(cluster) if is_stuck(entry.group))
        for group, proc, count in _still_idle(state.queue, cluster, stuck):
            total += count
            reason = reason or f"job {cluster}.{proc} {_obstacle(group, offers, wall)}"
    return total, reason


def _still_idle(queue: Queue, cluster: int, entries: Iterable[Entry]) -> Iterator[tuple[Group, int, int]]:
    """(group, first proc, number of jobs) for each span that an entry still stands for."""
    span: Span | None = None
    for entry in entries:
        procs, index = entry.procs, 0
        while index < len(procs):
            if span is None or not span.start <= procs[index] < span.stop:
                span = queue.at_or_after(cluster, procs[index])
            if span is None or span.cluster != cluster:
                span = None
                break
            first, index = bisect_left(procs, span.start, index), bisect_left(procs, span.stop, index)
            if first < index and entry.stands_for(span):
                yield entry.group, procs[first], index - first


def analyse(state: State, job: Job, ranges: Ranges, most: int) -> list[Analysis]:
    """One for each kind of job among these."""
    kinds: dict[Signature, tuple[int, int]] = {}
    for start, stop in ranges:
        for signature, procs in state.matchmaker.partition(job, range(start, stop)).items():
            first, count = kinds.get(signature, (procs[0], 0))
            kinds[signature] = (first, count + len(procs))
    return [
        _analysis(state, job, Group(0, signature, job.cluster.owner), first, count)
        for signature, (first, count) in islice(kinds.items(), most)
    ]


def _analysis(state: State, job: Job, group: Group, first: int, count: int) -> Analysis:
    machines, wall = _connected(state), state.now.wall
    offers = _emptied(machines)
    conditions = [
        Condition(part.text, sum(_meets(group, part, offer, wall) for offer in offers))
        for part in _parts(group)
    ]
    suitable = [machine for machine, offer in zip(machines, offers, strict=True) if group.fit(offer, wall)]
    able = [machine for machine in suitable if not machine.draining and not machine.leaving]
    if not suitable:
        obstacle = _obstacle(group, offers, wall)
    elif not able:
        names = _some(sorted(machine.host.name for machine in suitable), ", ")
        obstacle = f"suits only machines that are drained or shutting down ({names})"
    else:
        obstacle = _lack_of_room(group, able, wall) if job.span.status is Status.IDLE else ""
    texts = {job.spelling(key): text for key, text in group.signature if text}
    return Analysis(
        job.cluster.id, first, count, job.span.status, texts, conditions, len(offers), len(able), obstacle
    )


def _lack_of_room(group: Group, machines: list[Machine], wall: float) -> str:
    """Free CPUs that stay unused for want of memory or disk look like a fault, unless this is said."""
    offers = [Offer(machine, machine.free) for machine in machines if machine.free.cpus > 0]
    if not offers:
        return "is waiting for a CPU: all are busy on the machines that suit it"
    return next(_shortages(group, offers, wall, "is free just now beside an unused CPU"), "")


def _parts(group: Group) -> list[Expr]:
    requirements = group.ad.lookup("requirements")
    return conjuncts(requirements) if isinstance(requirements, Expr) else []


def _meets(group: Group, condition: Expr, offer: Offer, wall: float) -> bool:
    return is_true(evaluate(condition, group.ad, offer, now=wall))


def _obstacle(group: Group, offers: list[Offer], wall: float) -> str:
    if not offers:
        return "has no machine to run on: no worker is connected"
    if shortage := next(_shortages(group, offers, wall, "any machine has"), None):
        return shortage
    for part in _parts(group):
        if not any(_meets(group, part, offer, wall) for offer in offers):
            offered = _what_is_offered(group, part, offers)
            return readable(f"requires {part.old_text}, which no machine meets{offered}")
    if not any(
        group.accepts(offer, wall) and offer.size.covers(group.request(offer, wall)) for offer in offers
    ):
        return "has requirements that no one machine meets together"
    return "is turned down by the START expression of every machine that suits it"


def _shortages(group: Group, offers: list[Offer], wall: float, whose: str) -> Iterator[str]:
    requests = [group.request(offer, wall) for offer in offers]
    for kind, unit_bytes in _UNIT_BYTES.items():
        most = max(getattr(offer.size, kind) for offer in offers)
        least = min(getattr(request, kind) for request in requests)
        if least > most:
            asked, offered = _sizes(least, most, unit_bytes)
            what = "CPUs" if kind == "cpus" else f"of {kind}"
            origin = f"Request{kind.capitalize()} = {least}"
            if kind == "disk" and _has_default_disk(group):
                origin += ", the default; set request_disk to ask for less"
            yield f"asks for {asked} {what} ({origin}), and the most that {whose} is {offered}"


def _has_default_disk(group: Group) -> bool:
    request = group.ad.lookup("requestdisk")
    return isinstance(request, Expr) and "transferinputsizemb" in references(request).bare


def _sizes(larger: int, smaller: int, unit_bytes: int) -> tuple[str, str]:
    """Both in the largest units that still tell them apart."""
    for largest in range(len(_UNITS) if unit_bytes else 0):
        first, second = (_size(amount * unit_bytes, largest) for amount in (larger, smaller))
        if first != second:
            return first, second
    return str(larger), str(smaller)


def _size(size: int, largest: int) -> str:
    unit, name = next((row for row in _UNITS[largest:] if size >= row[0]), _UNITS[-1])
    return f"{size / unit:.1f}".removesuffix(".0") + f" {name}"


def _what_is_offered(group: Group, condition: Expr, offers: list[Offer]) -> str:
    found = references(condition)
    facts = []
    for key in sorted(found.target | {key for key in found.bare if group.ad.lookup(key) is None}):
        given = {value for offer in offers if (value := offer.lookup(key)) is not None}
        numbers = sorted(value for value in given if type(value) is int or type(value) is float)
        if len(numbers) == len(given) > 1:
            facts.append(f"{key} is {value_text(numbers[0])} at least and {value_text(numbers[-1])} at most")
        elif texts := sorted({v.old_text if isinstance(v, Expr) else value_text(v) for v in given}):
            facts.append(f"{key} is {_some(texts, ' or ')}")
        else:
            facts.append(f"none defines {key}")
    return f" ({'; '.join(facts)})" if facts else ""


def _some(texts: list[str], joint: str) -> str:
    others = [f"{len(texts) - VALUES_SHOWN} more"] if len(texts) > VALUES_SHOWN else []
    return joint.join([*texts[:VALUES_SHOWN], *others])
