"""Stops a process tree in rounds, until it stands still, and lets it go on."""

import os
import signal
import stat
from contextlib import suppress

from kuntur.system import waits
from kuntur.worker.keeper import processes
from kuntur.worker.keeper.processes import Process

# A parent that sees its child stop may take it for dead, as a shell with job control does. So a child is
# stopped after its parent, but a parent that is stuck in the kernel keeps nobody running for long.
ORDERLY_SECONDS = 0.5
HASTY_SECONDS = 2.0
RECHECK_SECONDS = 1.0
WRITES_MAX = 10_000


class Standstill:
    """`reasons` says of each whether it has been answered."""

    def __init__(self) -> None:
        self.reasons: dict[str, bool] = {}
        self.next_round = 0.0
        self._began: float | None = None
        self._asked = 0.0
        self._stopped_by_job: set[tuple[int, int]] = set()
        self._seen: set[tuple[int, int]] = set()
        self._were_still: set[int] = set()

    def add(self, reason: str, now: float) -> None:
        self.reasons[reason] = False
        self._asked = self.next_round = now

    def tighten(self, members: list[Process], is_complete: bool, now: float) -> list[str]:
        """Returns the reasons that can be answered now. `members` has parents before their children."""
        still = {member.pid for member in members if _stands_still(member)}
        moving = {member.pid for member in members} - still
        if self._began is None:
            self._began = self._asked = now
            self._stopped_by_job = {member.identity for member in members if member.state == b"T"}
        self._seen = {member.identity for member in members}
        is_orderly = now < self._began + ORDERLY_SECONDS
        for member in members:
            if member.state != b"T" and not (is_orderly and member.parent in moving):
                processes.kill(member.pid, signal.SIGSTOP)
        if not is_orderly and (moving or not is_complete):
            # Unlike a search of /proc, this cannot be outrun by a process that keeps forking.
            for group in {member.group for member in members if member.group > 1} - {os.getpgrp()}:
                processes.kill(-group, signal.SIGSTOP)
        # The last one to stop may have forked after we had listed the processes, so we look twice.
        is_settled = is_complete and not moving and still == self._were_still
        self._were_still = still if is_complete and not moving else set()
        is_slow = is_settled or now > self._asked + HASTY_SECONDS
        self.next_round = now + RECHECK_SECONDS * is_slow
        if not is_settled:
            return []
        unanswered = [reason for reason, is_answered in self.reasons.items() if not is_answered]
        self.reasons = dict.fromkeys(self.reasons, True)
        return unanswered

    def release(self, members: list[Process], family: processes.Family) -> None:
        if self._began is None:
            return
        estranged = self._seen - {member.identity for member in members}
        others = [process for process in family.processes.values() if process.identity in estranged]
        for member in reversed(members + others):
            if member.identity not in self._stopped_by_job:
                processes.kill(member.pid, signal.SIGCONT)


def stop_and_list_writes(doomed: list[Process]) -> list[bytes]:
    """The base names of the files that they have open for writing. It touches none, so it cannot hang."""
    for member in doomed:
        processes.kill(member.pid, signal.SIGSTOP)
    names: set[bytes] = set()
    for member in doomed:
        with suppress(OSError), os.scandir(b"/proc/%d/fd" % processes.living_thread(member)) as links:
            for link in links:
                with suppress(OSError):
                    # Such a link's own mode says how the file was opened.
                    if link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        folder, name = os.path.split(os.readlink(link.path))
                        if folder and len(names) < WRITES_MAX:
                            names.add(name)
    return sorted(names)


def _stands_still(process: Process) -> bool:
    # The caller of vfork cannot stop before its child has gone on, and cannot do anything else either.
    return all(
        waits.state(thread) in b"TtZX" or waits.is_in_vfork(thread)
        for thread in processes.threads_of(process)
    )
