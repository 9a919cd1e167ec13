"""Explains why no machine takes a job."""

from collections.abc import Iterator, Sequence
from itertools import islice

from kuntur.classad.engine import Expr, conjuncts, evaluate, is_true, references, value_text
from kuntur.core.job import Job
from kuntur.core.machine import Machine, Offer
from kuntur.core.matching import Group, Signature
from kuntur.core.selection import Ranges
from kuntur.core.state import State
from kuntur.protocol.api import Analysis, Condition
from kuntur.protocol.link import Resources

# Bounds the work of one answer. Groups beyond it count as able to run.
PAIRS_MAX = 20_000
VALUES_SHOWN = 4


def _offers(state: State) -> list[Offer]:
    """Each connected machine as if it were empty."""
    machines: list[Machine] = [machine for machine in state.machines.values() if machine.link is not None]
    return [Offer(machine, machine.capacity) for machine in machines]


def unmatched(state: State, clusters: list[int]) -> tuple[int, str]:
    """How many idle jobs of these clusters no machine could ever run, and why not, for the first."""
    offers, wall = _offers(state), state.now.wall
    stuck: dict[tuple[int, int], Sequence[int]] = {}
    first = ""
    budget = PAIRS_MAX if offers else 0
    for group in state.matchmaker.groups():
        if budget <= 0:
            break
        waiting = list(state.matchmaker.idle_jobs(group, set(clusters)))
        budget -= len(offers) if waiting else 0
        if waiting and not any(group.fit(offer, wall) for offer in offers):
            stuck |= {(cluster, procs[0]): procs for cluster, procs in waiting}
            first = first or f"job {waiting[0][0]}.{waiting[0][1][0]} {_obstacle(group, offers, wall)}"
    return sum(map(len, stuck.values())), first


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
    offers, wall = _offers(state), state.now.wall
    conditions = [
        Condition(part.text, sum(_meets(group, part, offer, wall) for offer in offers))
        for part in _parts(group)
    ]
    able = sum(group.fit(offer, wall) is not None for offer in offers)
    if not offers:
        obstacle = "has no machine to run on: no worker is connected"
    else:
        obstacle = "" if able else _obstacle(group, offers, wall)
    texts = {job.spelling(key): text for key, text in group.signature if text}
    return Analysis(
        job.cluster.id, first, count, job.span.status, texts, conditions, len(offers), able, obstacle
    )


def _parts(group: Group) -> list[Expr]:
    requirements = group.ad.lookup("requirements")
    return conjuncts(requirements) if isinstance(requirements, Expr) else []


def _meets(group: Group, condition: Expr, offer: Offer, wall: float) -> bool:
    return is_true(evaluate(condition, group.ad, offer, now=wall))


def _obstacle(group: Group, offers: list[Offer], wall: float) -> str:
    if shortage := next(_shortages(group, offers, wall), None):
        return shortage
    for part in _parts(group):
        if not any(_meets(group, part, offer, wall) for offer in offers):
            return f"requires {part.old_text}, which no machine meets{_what_is_offered(group, part, offers)}"
    if not any(
        group.accepts(offer, wall) and offer.size.covers(group.request(offer, wall)) for offer in offers
    ):
        return "has requirements that no one machine meets together"
    return "is turned down by the START expression of every machine that suits it"


def _shortages(group: Group, offers: list[Offer], wall: float) -> Iterator[str]:
    units = {"cpus": 0, "memory": 1 << 20, "disk": 1 << 10}
    requests = [group.request(offer, wall) for offer in offers]
    for kind in Resources.__struct_fields__:
        most = max(getattr(offer.size, kind) for offer in offers)
        least = min(getattr(request, kind) for request in requests)
        if least > most:
            asked, offered = (_size(amount, units[kind]) for amount in (least, most))
            what = "CPUs" if kind == "cpus" else f"of {kind}"
            attribute = f"Request{kind.capitalize()} = {least}"
            yield f"asks for {asked} {what} ({attribute}), and the most that any machine has is {offered}"


def _size(amount: int, unit_bytes: int) -> str:
    if not unit_bytes:
        return str(amount)
    size = amount * unit_bytes
    unit, name = next(
        (1 << bits, name)
        for bits, name in ((40, "TB"), (30, "GB"), (20, "MB"), (10, "KB"))
        if size >> bits or bits == 10
    )
    return f"{round(size / unit, 1):g} {name}"


def _what_is_offered(group: Group, condition: Expr, offers: list[Offer]) -> str:
    found = references(condition)
    facts = []
    for key in sorted(found.target | {key for key in found.bare if group.ad.lookup(key) is None}):
        given = (offer.lookup(key) for offer in offers)
        texts = sorted({v.old_text if isinstance(v, Expr) else value_text(v) for v in given if v is not None})
        facts.append(f"{key} is {' or '.join(texts[:VALUES_SHOWN])}" if texts else f"none defines {key}")
    return f" ({'; '.join(facts)})" if facts else ""
