"""Explains why a parallel job is idle, when each of its nodes alone would find a machine."""

from kuntur.core.machine import Machine
from kuntur.core.matching.gangs import Party
from kuntur.core.state import State
from kuntur.protocol.shares import Obstacle


def too_large(state: State, party: Party, machines: list[Machine]) -> Obstacle | None:
    """An obstacle that stays until somebody acts."""
    seats = party.seats(machines, [lambda machine: machine.capacity], state.now.wall)
    if len(seats) < party.size:
        within = " within one ParallelSchedulingGroup" * party.keeps_together
        sentence = (
            f"needs {party.size:,} nodes at once, and even an empty pool has room for {len(seats):,}{within}"
        )
        return Obstacle("gang_too_large", sentence, "Ask for fewer or smaller nodes, or add machines.")
    weights = party.charges(seats, state.now.wall)[1]
    limits = state.matchmaker.market.limits
    if (name := limits.exceeded_by(weights)) is not None:
        sentence = (
            f"needs {weights[name]:g} of limit `{name}` for its nodes, and there are {limits.size(name):g}"
        )
        return Obstacle(
            "limit_too_small", sentence, f"Ask for less, or have an admin raise {name.upper()}_LIMIT."
        )
    return None


def waiting(state: State, party: Party, machines: list[Machine]) -> Obstacle:
    holder, wall = state.matchmaker.gangs.holder, state.now.wall
    willing = [machine for machine in machines if machine.is_willing]
    free = party.seats(willing, [lambda machine: machine.free], wall)
    sentence = f"needs {party.size:,} nodes at once, and there is room for {len(free):,} now"
    if holder is party:
        return Obstacle("gang_waiting", f"{sentence}; slots are being kept for it as they come free")
    if holder:
        return Obstacle("gang_waiting", f"{sentence}; slots are being kept for job {holder.cluster}.0 first")
    if len(free) == party.size:
        return Obstacle(
            "gang_waiting", "waits for a concurrency limit or a quota to allow all its nodes at once"
        )
    return Obstacle("gang_waiting", f"{sentence}; slots will be kept for it when its turn comes")
