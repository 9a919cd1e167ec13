"""The kind of world that a seed stands for."""

from dataclasses import dataclass

from kuntur.core.runs import LEASE_SECONDS_LEAST
from tests.sim.faults import FAULTS

# Only in a lease this long does the drift of the clocks outgrow the margin for killing.
LONG_LEASE_SECONDS = 400


@dataclass(frozen=True)
class Plan:
    """Faults strike for `storm` seconds: `strikes` of them at random, and others in ambush.

    `ambush` is the chance that a fault follows on the heels of a delicate step.
    """

    lease: int
    workers: int
    submissions: int
    faults: tuple[str, ...]
    storm: float
    strikes: int
    ambush: float


def draw(rng):
    """A few kinds of fault at a time reach states that all of them together would never leave room for."""
    lease = LONG_LEASE_SECONDS if rng.random() < 0.003 else LEASE_SECONDS_LEAST
    return Plan(
        lease=lease,
        workers=rng.choice((2, 2, 3)),
        submissions=rng.randint(2, 3),
        faults=tuple(rng.sample(list(FAULTS), rng.choice((2, 3, 5, 8, len(FAULTS))))),
        storm=lease * rng.uniform(1, 2),
        strikes=rng.randint(2, 12),
        ambush=rng.choice((0.0, 0.05, 0.2)),
    )
