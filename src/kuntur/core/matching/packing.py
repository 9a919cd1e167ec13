"""Fits the nodes of a parallel job onto machines."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from kuntur.core.machine import NOTHING, Machine
from kuntur.protocol.resources import Resources


class Wish(NamedTuple):
    """A number of like nodes, and what one needs of each machine that would have it, best machine first."""

    proc: int
    nodes: int
    needs: dict[Machine, Resources]


class Seat(NamedTuple):
    proc: int
    machine: Machine
    need: Resources


Room = Callable[[Machine], Resources]


def pack(wishes: Sequence[Wish], rooms: Iterable[Room]) -> list[Seat]:
    """As many nodes as fit. Each of `rooms` is tried only for what the one before it could not hold.

    The nodes that have the least choice go first. That can miss a packing of very unlike nodes.
    """
    used: dict[Machine, Resources] = {}
    seats: list[Seat] = []
    rooms = list(rooms)
    for wish in sorted(wishes, key=_difficulty):
        left = wish.nodes
        for room in rooms:
            for machine, need in wish.needs.items():
                free = room(machine) - used.get(machine, NOTHING)
                while left and free.covers(need):
                    seats.append(Seat(wish.proc, machine, need))
                    used[machine] = used.get(machine, NOTHING) + need
                    free, left = room(machine) - used[machine], left - 1
                if not left:
                    break
    return sorted(seats, key=lambda seat: seat.proc)


def _difficulty(wish: Wish) -> tuple[int, int, int]:
    need = next(iter(wish.needs.values()), NOTHING)
    return len(wish.needs), -need.cpus, -need.memory


def still_to_come(seats: Sequence[Seat]) -> list[Resources]:
    """For each seat, what those after it need of its machine."""
    later: dict[Machine, Resources] = {}
    found = []
    for seat in reversed(seats):
        found.append(later.get(seat.machine, NOTHING))
        later[seat.machine] = found[-1] + seat.need
    return found[::-1]


def totals(seats: Iterable[Seat]) -> dict[Machine, Resources]:
    found: dict[Machine, Resources] = {}
    for seat in seats:
        found[seat.machine] = found.get(seat.machine, NOTHING) + seat.need
    return found
