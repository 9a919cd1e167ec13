"""Decides which of the courier's large transfers may move, and who may have a connection at all."""

from collections import Counter
from dataclasses import dataclass

# A turn is lost after this long without progress, and is shared after this long with another owner waiting.
IDLE_SECONDS = 10.0
SLICE_SECONDS = 10.0
CONNECTIONS_MAX = 512
OWNER_CONNECTIONS_MAX = 384
# Large transfers stay long, and must leave connections for the small ones.
LARGE_MAX = 320
OWNER_LARGE_MAX = 128
OWNER_LARGE_ASSURED = 4


def has_place(connections: Counter[str], owner: str) -> bool:
    return connections.total() < CONNECTIONS_MAX and connections[owner] < OWNER_CONNECTIONS_MAX


def has_place_for_large(large: Counter[str], owner: str) -> bool:
    return large[owner] < (OWNER_LARGE_MAX if large.total() < LARGE_MAX else OWNER_LARGE_ASSURED)


@dataclass(slots=True)
class _Turn:
    owner: str
    began: float
    moved: float


class Turns:
    """The line for one direction. Transfers are numbered as they arrive. A `limit` of 0 is no limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._turns: dict[int, _Turn] = {}
        self._waiting: dict[int, str] = {}
        # Those with a transfer in line or moving, and last the one who was served last.
        self._owners: dict[str, None] = {}

    def may_move(self, transfer: int, owner: str, now: float) -> bool:
        """Asked for each block. A transfer that may not is in line, and `has_turn` says when it may."""
        if turn := self._turns.get(transfer):
            turn.moved = now
            return True
        self._waiting[transfer] = owner
        if owner not in self._owners:
            self._owners = {owner: None} | self._owners
        self._hand_out(now)
        return self.has_turn(transfer)

    def has_turn(self, transfer: int) -> bool:
        return transfer in self._turns

    def leave(self, transfer: int, now: float) -> None:
        self._turns.pop(transfer, None)
        self._waiting.pop(transfer, None)
        self._hand_out(now)
        present = {*self._waiting.values(), *(turn.owner for turn in self._turns.values())}
        self._owners = {owner: None for owner in self._owners if owner in present}

    def on_tick(self, now: float) -> None:
        """One that loses its turn gets in line again with its next block, ahead of its owner's others."""
        for transfer, turn in list(self._turns.items()):
            counts = self._counts()
            is_owed = any(counts[owner] < counts[turn.owner] for owner in self._waiting.values())
            is_idle = now - turn.moved >= IDLE_SECONDS
            if self._waiting and (is_idle or (is_owed and now - turn.began >= SLICE_SECONDS)):
                del self._turns[transfer]
                self._hand_out(now)

    def _counts(self) -> Counter[str]:
        return Counter(turn.owner for turn in self._turns.values())

    def _hand_out(self, now: float) -> None:
        while self._waiting and not 0 < self._limit <= len(self._turns):
            waiting = set(self._waiting.values())
            owner = min((owner for owner in self._owners if owner in waiting), key=self._counts().__getitem__)
            transfer = min(number for number, whose in self._waiting.items() if whose == owner)
            del self._waiting[transfer], self._owners[owner]
            self._owners[owner] = None
            self._turns[transfer] = _Turn(owner, now, now)
