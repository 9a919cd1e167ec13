"""The pool at a glance."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Literal, get_args

from kuntur.core import values
from kuntur.core.chronicle import POINTS, STEP_SECONDS, by_name, cores_of
from kuntur.core.selection import ALL_PROCS
from kuntur.core.state import State
from kuntur.core.views import Sliced, machines, rows
from kuntur.protocol.api import JobId
from kuntur.protocol.courier import Cargo, Moving
from kuntur.protocol.jobs import Status
from kuntur.protocol.records import Span
from kuntur.protocol.views import (
    Amount,
    Counts,
    Overview,
    OverviewQuery,
    Period,
    Point,
    Series,
    StuckMount,
    Transfer,
    UserShare,
)

LISTED_MAX = 8
CLUSTERS_PER_SLICE = 1000

_STEPS: dict[Period, int] = dict(zip(get_args(Period), STEP_SECONDS, strict=True))
_CARGOES: dict[Cargo, Literal["checkpoint", "streams"]] = {
    Cargo.CHECKPOINT: "checkpoint",
    Cargo.STREAMS: "streams",
}


def overview(state: State, query: OverviewQuery) -> Sliced[Overview]:
    held = yield from rows.causes(state, _held_spans(state), state.queue.totals[Status.HELD])
    unmatched, reason, cluster = yield from rows.unmatched(state, reversed(state.queue.clusters))
    everyone = yield from machines.all_rows(state)
    troubled = [row for row in everyone if machines.is_troubled(row, state.now.wall)]
    present = [row for row in everyone if row.state not in ("silent", "left")]
    stuck, users, transfers = _stuck_mounts(state), _users(state), _transfers(state)
    return Overview(
        _counts(state.queue.totals),
        Amount(*cores_of(by_name(state.machines.values()).values())),
        Amount(sum(row.gpus.used for row in present), sum(row.gpus.total for row in present)),
        len(present),
        series(state, query.period),
        held,
        unmatched,
        reason,
        cluster,
        troubled[:LISTED_MAX],
        len(troubled),
        stuck[:LISTED_MAX],
        len(stuck),
        users[:LISTED_MAX],
        len(users),
        transfers[:LISTED_MAX],
        len(transfers),
    )


def series(state: State, period: Period | None) -> Series:
    kept = state.chronicle.series
    period = period or ("15m" if len(kept[_STEPS["15m"]]) < POINTS else "3h")
    seconds = _STEPS[period] * POINTS
    points = [
        Point(
            step.time, *(round(total / step.samples, 2) for total in (step.cores_used, step.cores, step.idle))
        )
        for step in kept[_STEPS[period]]
        if step.time >= state.now.wall - seconds
    ]
    return Series(period, seconds, points)


def _counts(totals: Mapping[Status, int]) -> Counts:
    running = totals[Status.RUNNING] + totals[Status.SUSPENDED]
    return Counts(running=running, held=totals[Status.HELD], idle=totals[Status.IDLE])


def _held_spans(state: State) -> Iterator[Span | None]:
    queue, left = state.queue, state.queue.totals[Status.HELD]
    for index, number in enumerate(reversed(list(queue.clusters)) if left else ()):
        totals = queue.cluster_totals.get(number)
        if totals and (held := totals.get(Status.HELD)):
            left -= held
            for span in queue.within(number, 0, ALL_PROCS):
                is_held = span.status is Status.HELD and not span.latent
                held -= span.count * is_held
                yield span if is_held else None
                if held <= 0:
                    break
            if left <= 0:
                return
        elif index % CLUSTERS_PER_SLICE == 0:
            yield None


def _stuck_mounts(state: State) -> list[StuckMount]:
    traffic, since = state.queue.traffic, dict[tuple[bytes, str], int]()
    for stalls in (*traffic.by_owner.values(), *traffic.by_life.values()):
        for stuck in stalls:
            machine = state.machines.get(stuck.life)
            key = stuck.below, machine.host.name if machine else ""
            since[key] = min(stuck.since, since.get(key, stuck.since))
    found = (StuckMount(rows.clip(values.readable(path)), name, time) for (path, name), time in since.items())
    return sorted(found, key=lambda mount: mount.since)


def _users(state: State) -> list[UserShare]:
    cores: Counter[str] = Counter()
    for machine in state.machines.values():
        for run in () if machine.serves_head else machine.runs.values():
            cores[run.owner] += run.allocation.cpus * run.holds_resources
    shares = (UserShare(name, cores[name], _counts(own)) for name, own in state.queue.owner_totals.items())
    return sorted(
        (share for share in shares if share.cores or share.counts.queued),
        key=lambda share: (-share.cores, -share.counts.queued, share.name),
    )


def _transfers(state: State) -> list[Transfer]:
    def what(moving: Moving) -> Literal["inputs", "outputs", "checkpoint", "streams"]:
        return _CARGOES.get(moving.cargo) or ("outputs" if moving.output else "inputs")

    found = (
        Transfer(JobId(run.cluster, run.proc), run.host.name, what(each), each.done, each.total, each.queued)
        for each in state.queue.traffic.moving.values()
        if each.cargo is not Cargo.CHIRP and (run := state.runs.get(each.run))
    )
    return sorted(found, key=lambda transfer: (transfer.is_queued, -transfer.total))
