"""Measures a run's memory, and says when it is over its limit.

What counts is what the machine cannot take back: anonymous and shared memory, resident or in swap, and
not the page cache. A run is sampled all its life. Once it has been sampled it is also put in a cgroup, if
there is one, so short jobs never pay for that. The kernel charges only what is allocated from then on.
"""

import resource
import time

from kuntur.system import waits
from kuntur.worker.keeper import processes
from kuntur.worker.keeper.cgroups import Cgroups, Group
from kuntur.worker.keeper.errands import Errand
from kuntur.worker.keeper.processes import Process

# The kernel's own peak counts mapped files, which we can only estimate. It convicts only a run that was too
# quick to be sampled well.
QUICK_RUN_SECONDS = 5.0
# To apportion shared pages reads every page table, so it gets a small share of one CPU.
REST_FACTOR = 20


class Memory:
    def __init__(self, limit_mib: int, cgroups: Cgroups | None) -> None:
        self.limit_kib = limit_mib << 10
        self.peak_kib = 0
        self.is_over = False
        self._cgroups = cgroups if limit_mib else None
        self._group: Group | None = None
        self._admitted: set[int] = set()
        self._mapped_kib = self._kernels_peak_kib = 0
        self._audit: Errand[tuple[int, float]] | None = None
        self._next_audit = 0.0

    @property
    def is_confined(self) -> bool:
        return self._group is not None and self._group.is_ready

    def sample(self, members: list[Process], now: float) -> None:
        sizes = []
        for member in members:
            status = processes.numbers(f"{processes.living_thread(member)}/status")
            sizes.append(_own_kib(status))
            self._mapped_kib = max(self._mapped_kib, status.get(b"RssFile", 0))
        self._reach(max(sizes, default=0))
        self._collect_audit(now)
        # The sum counts a page once for each process that shares it.
        is_news = sum(sizes) > min(1.1 * self.peak_kib + 1024, self.limit_kib or sum(sizes))
        if is_news and not self.is_over and not self._audit and now >= self._next_audit:
            self._audit = Errand(lambda: _apportion(members))
        self._check_group()
        if not self.is_over:
            self._confine([member.pid for member in members if not member.is_dead])

    def note_death(self, used: resource.struct_rusage, age: float) -> None:
        # A first process starts out with our memory, so a peak no higher than ours says nothing of the job.
        if used.ru_maxrss > max(self.peak_kib, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss):
            unmapped = used.ru_maxrss - self._mapped_kib
            self._kernels_peak_kib = max(self._kernels_peak_kib, unmapped)
            # Each anonymous page costs a fault, while a file's are mapped many at a time.
            estimate = min(unmapped, used.ru_minflt * processes.PAGE_KIB)
            self.peak_kib = max(self.peak_kib, estimate if 0 < self.limit_kib < unmapped else unmapped)
            if age < QUICK_RUN_SECONDS:
                self._reach(estimate)

    def finish(self, now: float) -> None:
        self._collect_audit(now)
        self._check_group()
        if self.is_over:
            self.peak_kib = max(self.peak_kib, self._kernels_peak_kib)
        if self._cgroups and self._group:
            self._cgroups.discard(self._group)

    def _reach(self, kib: int) -> None:
        self.peak_kib = max(self.peak_kib, kib)
        self.is_over |= 0 < self.limit_kib < kib

    def _collect_audit(self, now: float) -> None:
        if self._audit and self._audit.is_done:
            kib, seconds = self._audit.result or (0, 0.0)
            self._reach(kib)
            self._audit, self._next_audit = None, now + REST_FACTOR * seconds

    def _check_group(self) -> None:
        if self._group and self._group.has_overflowed():
            self._reach(self.limit_kib + 1)

    def _confine(self, pids: list[int]) -> None:
        if self._cgroups and not self._admitted.issuperset(pids):
            self._group = self._group or self._cgroups.create(self.limit_kib)
            self._cgroups.admit(self._group, pids)
            self._admitted = set(pids)


def _own_kib(status: dict[bytes, int]) -> int:
    return sum(status.get(name, 0) for name in (b"RssAnon", b"RssShmem", b"VmSwap"))


def _apportion(members: list[Process]) -> tuple[int, float]:
    """The memory of them all, and the CPU time that it took to find out."""
    began = time.thread_time()
    shares = {member.pid: _share_kib(member) for member in members}
    # The pages of one that has exited meanwhile were counted again, in those that we came to later.
    survivors = (pid for pid in shares if (process := processes.look_up(pid)) and not process.is_exiting)
    return sum(shares[pid] for pid in survivors), time.thread_time() - began


def _share_kib(process: Process) -> int:
    if any(waits.is_in_vfork(thread) for thread in processes.threads_of(process)):
        return 0  # Its child shows the very same memory as its own.
    thread = processes.living_thread(process)
    if not (rollup := processes.numbers(f"{thread}/smaps_rollup")):
        return _own_kib(processes.numbers(f"{thread}/status"))
    resident = rollup.get(b"Pss_Anon", rollup.get(b"Pss", 0)) + rollup.get(b"Pss_Shmem", 0)
    return resident + rollup.get(b"SwapPss", 0)
