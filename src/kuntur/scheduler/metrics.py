"""The pool's metrics. Each is read from a total that the core keeps, and no label names a job or a user."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate, product

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from kuntur import __version__
from kuntur.core import chronicle
from kuntur.core.machine import Machine
from kuntur.core.meters import Histogram
from kuntur.core.state import State
from kuntur.protocol.courier import Cargo
from kuntur.protocol.jobs import Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_STATUSES = (Status.IDLE, Status.RUNNING, Status.SUSPENDED, Status.HELD, Status.REMOVED, Status.COMPLETED)
_MACHINE_STATES = ("ready", "draining", "set_aside", "silent")
_DIRECTIONS = {False: "in", True: "out"}
_CARGOES = [*product(_DIRECTIONS, (Cargo.FILES, Cargo.CHECKPOINT)), (True, Cargo.STREAMS)]


def render(state: State) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Pool(state))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


class _Pool(Collector):
    def __init__(self, state: State) -> None:
        self._state = state

    def collect(self) -> Iterator[Metric]:
        yield _family("build_info", "The scheduler's release.", "version", {__version__: 1})
        for part in (_jobs, _machines, _files, _scheduler):
            yield from part(self._state)


def _jobs(state: State) -> Iterator[Metric]:
    queue, meters = state.queue, state.meters
    jobs = {status.name.lower(): queue.totals[status] for status in _STATUSES}
    yield _family("jobs", "Jobs in the queue.", "state", jobs | {"unmaterialized": queue.latent.total()})
    yield _histogram("queue_wait_seconds", "How long a job was idle before a run.", meters.queue_wait)
    yield _histogram(
        "start_latency_seconds", "From a match to the program's start, with its inputs.", meters.start_latency
    )
    yield _family(
        "compute_core_seconds_total",
        "Cores' time in runs that have ended: kept in a result or a checkpoint, or lost.",
        "fate",
        {"kept": meters.kept_core_seconds, "lost": meters.lost_core_seconds},
    )
    yield _family(
        "lease_expiries_total", "Runs that ended with their lease.", "", {"": meters.lease_expiries}
    )


def _machine_state(machine: Machine) -> str:
    if machine.link is None:
        return "silent"
    return (
        "set_aside" if machine.set_aside else "draining" if machine.draining or machine.leaving else "ready"
    )


def _machines(state: State) -> Iterator[Metric]:
    known = chronicle.by_name(state.machines.values())
    machines = known.values()
    states = Counter(_machine_state(each) for each in machines if each.link is not None or not each.leaving)
    states["silent"] += len(state.chronicle.missed(known, state.now))
    yield _family("machines", "Workers.", "state", {name: states[name] for name in _MACHINE_STATES})
    used, total = chronicle.cores_of(machines)
    yield _family("cores", "The workers' cores.", "state", {"used": used, "free": max(total - used, 0)})


def _files(state: State) -> Iterator[Metric]:
    traffic, outbox = state.queue.traffic, state.outbox
    yield _family(
        "transfer_bytes_total",
        "File data that has crossed to (in) or from (out) workers and spooling clients.",
        "direction cargo",
        {
            f"{_DIRECTIONS[output]} {cargo.value}": state.meters.moved[output, cargo]
            for output, cargo in _CARGOES
        },
    )
    transfers = Counter((each.output, each.queued) for each in traffic.moving.values())
    yield _family(
        "transfers",
        "Runs whose files have been on their way for a second or more.",
        "direction state",
        {
            f"{direction} {'queued' if queued else 'moving'}": transfers[output, queued]
            for output, direction in _DIRECTIONS.items()
            for queued in (False, True)
        },
    )
    for name, text, stalls in (
        ("stuck_lanes", "Owners' mounts that do not answer the scheduler's machine.", traffic.by_owner),
        ("stuck_worker_mounts", "Mounts that do not answer a worker.", traffic.by_life),
    ):
        yield _family(name, text, "", {"": sum(len({each.below for each in own}) for own in stalls.values())})
    yield _family(
        "log_backlog_entries", "Job log entries and letters to be written.", "", {"": outbox.backlog}
    )
    yield _family("stuck_logs", "Job logs and addresses that fail or hang.", "", {"": outbox.stuck_count})


def _scheduler(state: State) -> Iterator[Metric]:
    meters = state.meters
    yield _histogram("commit_latency_seconds", "To write and sync a commit.", meters.commit_latency)
    yield _histogram("event_loop_lag_seconds", "How late the scheduler's timers fire.", meters.loop_lag)


def _family(name: str, text: str, labels: str, samples: Mapping[str, float]) -> Metric:
    """`labels` and the keys of `samples` have a word for each label. A name in `_total` is a counter's."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"kuntur_{name}", text, labels=labels.split())
    for words, value in samples.items():
        family.add_metric(words.split(), value)
    return family


def _histogram(name: str, text: str, histogram: Histogram) -> Metric:
    bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
    buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
    return HistogramMetricFamily(f"kuntur_{name}", text, buckets, histogram.sum)
