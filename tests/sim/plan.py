"""The kind of world that a seed stands for."""

from dataclasses import dataclass

from kuntur.core.runs import LEASE_SECONDS_LEAST
from tests.sim.faults import FAULTS

# Only in a lease this long does the drift of the clocks outgrow the margin for killing.
LONG_LEASE_SECONDS = 400
KINDS = ("plain", "gang", "dumper", "gang of dumpers")
TRAITS = ("limit", "retries", "periodic", "throttle", "preemption", "desktop")

_FOR_GANGS = ("reboot", "vacate", "hold", "hold and release", "remove", "drain", "suspend", "renames fail")
_FOR_DUMPERS = (
    "reboot",
    "vacate",
    "hold and release",
    "checkpoint",
    "suspend and continue",
    "checkpoint damaged",
)
# Each world has one or two of the faults that matter most to what it runs.
FAULTS_FOR = {
    "plain": ("partition", "scheduler crash", "remove", *(name for name in FAULTS if "mount" in name)),
    "burst": ("partition", "scheduler crash", "remove", "hold and release", "edit", "drain", "reboot"),
    "gang": (*_FOR_GANGS, "mount hangs everywhere"),
    "dumper": _FOR_DUMPERS,
    "gang of dumpers": _FOR_GANGS + _FOR_DUMPERS,
    "limit": ("force-remove", "partition", "edit"),
    "desktop": ("owner returns",) * 4,
}


@dataclass(frozen=True)
class Plan:
    """Faults strike for `storm` seconds: `strikes` of them at random, and others in ambush.

    Held jobs and drained machines are then left alone for `neglect` seconds more.
    `ambush` is the chance that a fault follows on the heels of a delicate step. Each submission is of one
    of the `kinds`, and has each of the `traits` or not. `lengths` are the longest times of jobs, and
    `outages` the ranges of those of faults, in leases. `lasting` is the chance that a sick mount stays so.
    `pace` scales the time of quick steps. Only if they are very quick do jobs with files go on deck.
    """

    lease: int
    workers: int
    cpus: tuple[int, ...]
    submissions: int
    kinds: tuple[str, ...]
    traits: tuple[str, ...]
    limit: int
    lengths: tuple[float, ...]
    faults: tuple[str, ...]
    outages: tuple[tuple[float, float], ...]
    lasting: float
    storm: float
    neglect: float
    strikes: int
    ambush: float
    pace: float = 1.0


def draw(rng):
    """A few kinds of fault at a time reach states that all of them together would never leave room for."""
    luck = rng.random()
    lease = LONG_LEASE_SECONDS if luck < 0.003 else LEASE_SECONDS_LEAST
    kinds = rng.sample(KINDS, rng.choice((1, 2, 4))) if lease == LEASE_SECONDS_LEAST else ["plain"]
    traits = rng.sample(TRAITS, rng.choice((0, 0, 1, 2, 4))) if lease == LEASE_SECONDS_LEAST else []
    kinds = ["burst", "burst", kinds[0]] if luck > 0.88 else kinds
    faults = rng.sample(list(FAULTS), rng.choice((0, 2, 3, 5, 8, len(FAULTS))))
    apt = [name for what in (*kinds, *traits) for name in FAULTS_FOR.get(what, ())]
    return Plan(
        lease=lease,
        workers=rng.choice((2, 2, 3)),
        cpus=(1, 2, 3),
        submissions=rng.randint(2, 3),
        kinds=tuple(kinds),
        traits=tuple(traits),
        limit=rng.randint(1, 3),
        lengths=(0.01, 0.2, 0.5, 1.5, 2.0),
        faults=(*faults, *rng.sample(apt, rng.randint(1, 2))),
        # A blip, an outage that must be ridden out, or one near or beyond the lease.
        outages=((0.005, 0.05), (0.1, 0.45), (0.1, 0.45), (0.7, 1.1), (1.1, 1.5)),
        lasting=0.4,
        storm=lease * rng.uniform(1, 2),
        neglect=rng.choice((0, 0, 0, 1.5 * lease)),
        strikes=rng.randint(2, 12),
        ambush=rng.choice((0.1 * ("burst" in kinds), 0.05, 0.2)),
        pace=0.1 if luck > 0.94 else 1.0,
    )
