"""The pool's recent past: how busy it was, and what befell its machines. It is bounded, and not stored."""

from collections import deque
from collections.abc import Collection

from kuntur.core.clock import Now
from kuntur.core.machine import Machine
from kuntur.protocol.records import Run

POINTS = 180
STEP_SECONDS = (5, 60, 480, 3360)
INCIDENTS_KEPT = 30
INCIDENT_LENGTH_MAX = 300
ABSENT_MACHINES_KEPT = 500
ABSENT_SECONDS = 86400
# A machine that fell silent with no job is missed for this long.
MISSED_SECONDS = 3600


class Step:
    """The sums of the samples taken in one step of a series."""

    __slots__ = ("cores", "cores_used", "idle", "samples", "time")

    def __init__(self, time: int) -> None:
        self.time = time
        self.samples = self.cores_used = self.cores = self.idle = 0


class Entry:
    __slots__ = ("count", "is_failure", "job", "text", "time")

    def __init__(self, time: float, text: str, is_failure: bool, job: tuple[int, int] | None) -> None:
        self.time = int(time)
        self.text = text[:INCIDENT_LENGTH_MAX]
        self.is_failure = is_failure
        self.job = job
        self.count = 1

    @property
    def kind(self) -> tuple[str, int | None]:
        return self.text, self.job and self.job[0]


class Dossier:
    """Kept by name, and so across a worker's lives. `heard` is a Unix time, and `entries` go oldest first."""

    def __init__(self) -> None:
        self.entries: deque[Entry] = deque(maxlen=INCIDENTS_KEPT)
        self.heard = 0
        self.absence = ""
        self.set_aside = ""
        self.is_leaving = False

    def add(self, entry: Entry) -> None:
        """A sweep that fails throughout takes one entry, and so does not push out the rest."""
        if self.entries and self.entries[-1].kind == entry.kind:
            entry.count += self.entries.pop().count
        self.entries.append(entry)

    def observe(self, machine: Machine, now: Now) -> None:
        absence = "" if machine.link is not None else machine.absence
        self.is_leaving = machine.leaving
        if absence and not self.absence:
            text = "The worker was shut down" if machine.leaving else f"Out of touch: {absence}"
            self.add(Entry(now.wall, text, not machine.leaving, None))
        elif not absence and (self.absence or not self.heard):
            self.add(Entry(now.wall, "Back in touch" if self.heard else "Connected", False, None))
        if machine.set_aside and machine.set_aside != self.set_aside:
            self.add(Entry(now.wall, f"Set aside, since {machine.set_aside}", True, None))
        self.absence, self.set_aside = absence, machine.set_aside
        self.heard = int(now.wall - (now.steady - machine.heard))


class Chronicle:
    def __init__(self) -> None:
        self.series: dict[int, deque[Step]] = {seconds: deque(maxlen=POINTS) for seconds in STEP_SECONDS}
        self.dossiers: dict[str, Dossier] = {}

    def _dossier(self, name: str) -> Dossier:
        return self.dossiers.get(name) or self.dossiers.setdefault(name, Dossier())

    def note_failure(self, run: Run, text: str, now: Now) -> None:
        self._dossier(run.host.name).add(Entry(now.wall, text, True, (run.cluster, run.proc)))

    def sample(self, machines: Collection[Machine], idle: int, now: Now) -> None:
        """Call it every second."""
        present = by_name(machines)
        for name, machine in present.items():
            self._dossier(name).observe(machine, now)
        self._forget_absent(present, now)
        used, cores = cores_of(present.values())
        for seconds, steps in self.series.items():
            start = int(now.wall) // seconds * seconds
            while steps and steps[-1].time > start:  # The clock was set back.
                steps.pop()
            if not steps or steps[-1].time < start:
                steps.append(Step(start))
            step = steps[-1]
            step.samples += 1
            step.cores_used += used
            step.cores += cores
            step.idle += idle

    def missed(self, known: Collection[str], now: Now) -> dict[str, Dossier]:
        """The machines that lately fell silent, and that the scheduler has dropped for having no runs."""
        return {
            name: dossier
            for name, dossier in self.dossiers.items()
            if name not in known and not dossier.is_leaving and dossier.heard > now.wall - MISSED_SECONDS
        }

    def _forget_absent(self, present: dict[str, Machine], now: Now) -> None:
        absent = sorted((self.dossiers[name].heard, name) for name in self.dossiers.keys() - present.keys())
        for index, (heard, name) in enumerate(absent):
            if heard < now.wall - ABSENT_SECONDS or index < len(absent) - ABSENT_MACHINES_KEPT:
                del self.dossiers[name]


def by_name(machines: Collection[Machine]) -> dict[str, Machine]:
    """Of two lives of a worker, the one that is connected."""
    found: dict[str, Machine] = {}
    for machine in machines:
        if not machine.serves_head and (machine.link is not None or machine.host.name not in found):
            found[machine.host.name] = machine
    return found


def cores_of(machines: Collection[Machine]) -> tuple[int, int]:
    """In use, and in all. A machine that is out of touch offers only what its runs hold."""
    used = total = 0
    for machine in machines:
        used += machine.taken.cpus
        total += machine.taken.cpus if machine.link is None else machine.capacity.cpus
    return used, total
