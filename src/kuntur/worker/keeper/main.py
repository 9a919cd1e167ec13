"""Starts process trees, measures them, and ends them when their lease runs out or their worker dies."""

import gc
import os
import resource
import select
import signal
import socket
import sys
from contextlib import suppress

from msgspec import msgpack

from kuntur.protocol.joblog import Exit
from kuntur.protocol.keeper import (
    Extend,
    Gone,
    KeeperOrder,
    KeeperReport,
    Launch,
    Launched,
    Measured,
    Terminate,
)
from kuntur.protocol.link import Hold, HoldCode, Usage
from kuntur.system.wire import pack, unpack
from kuntur.worker.keeper import processes
from kuntur.worker.keeper.containment import Mounts, contain
from kuntur.worker.keeper.processes import boot_time
from kuntur.worker.keeper.spawn import read_outcome, spawn

# Short, because a poll's timeout stands still while the machine sleeps and the leases do not.
POLL_MILLISECONDS = 250
CLEAN_UP_MILLISECONDS = 10
SAMPLE_SECONDS = 1.0
# Looking at every process is not worth it for jobs that have only just begun.
SETTLE_SECONDS = 0.1
# A process that has shed its tag could be any run's. One that cannot be killed must not block them all.
STRAY_PATIENCE_SECONDS = 5.0


class Tree:
    """`ended` is when its first process did. `outcome` is a pipe, open until the program has started."""

    def __init__(self, run: int, tag: int, pid: int, outcome: int, deadline: float) -> None:
        self.run = run
        self.tag = tag
        self.pid = pid
        self.outcome: int | None = outcome
        self.began = boot_time()
        self.deadline = deadline
        self.grace_ends = float("inf")
        self.interrupted = False
        self.killed = False
        self.failure: Hold | None = None
        self.exit: Exit | None = None
        self.ended: float | None = None
        self.user_seconds = self.system_seconds = 0.0
        self.resident_kib = 0


class Keeper:
    def __init__(self, worker: socket.socket, worker_key: int, mounts: Mounts | None) -> None:
        self._worker = worker
        self._worker_key = worker_key
        self._mounts = mounts
        self._orders: msgpack.Decoder[KeeperOrder] = msgpack.Decoder(KeeperOrder)
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._by_tag: dict[int, Tree] = {}
        self._by_pid: dict[int, Tree] = {}
        self._starting: dict[int, Tree] = {}
        self._ending: list[Tree] = []
        self._strays: dict[int, float] = {}
        self._next_deadline_check = self._next_sample = 0.0
        self._worker_is_gone = False
        self._poller = select.poll()

    def run(self) -> None:
        signals, wake_up = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
        self._poller.register(signals, select.POLLIN)
        self._poller.register(self._worker, select.POLLIN)
        while self._by_tag or not self._worker_is_gone:
            timeout = CLEAN_UP_MILLISECONDS if self._ending or self._outgoing else POLL_MILLISECONDS
            ready = [descriptor for descriptor, _ in self._poller.poll(timeout)]
            for descriptor in ready:
                if tree := self._starting.get(descriptor):
                    self._learn_outcome(tree)
            if signals in ready:
                os.read(signals, 4096)
            self._reap()
            self._finish_ending_trees()
            self._flush()
            if self._worker.fileno() in ready:
                self._take_orders()
            self._enforce_deadlines()
            self._flush()

    def _take_orders(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._worker.recv(1 << 18)
        if not data:
            self._worker_is_gone = True
            self._poller.unregister(self._worker)
            for tree in self._by_tag.values():
                self._kill(tree)
        self._incoming += data
        for order in unpack(self._incoming, self._orders):
            if isinstance(order, Launch):
                self._launch(order)
            elif isinstance(order, Extend):
                self._extend(order)
            elif terminated := self._tree_of(order.run):
                self._terminate(terminated, order)

    def _tree_of(self, run: int) -> Tree | None:
        return self._by_tag.get(processes.tag_for(self._worker_key, run))

    def _report(self, report: KeeperReport) -> None:
        pack(report, self._outgoing)

    def _flush(self) -> None:
        """Never blocks: the leases must be enforced while the worker is stopped."""
        if self._outgoing:
            try:
                del self._outgoing[
                    : self._worker.send(self._outgoing, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
                ]
            except BlockingIOError:
                pass
            except ConnectionError:
                self._outgoing.clear()

    def _launch(self, order: Launch) -> None:
        if boot_time() >= order.deadline:
            self._report(Gone(order.run, boot_time(), Usage(), interrupted=True))
            return
        tag = processes.tag_for(self._worker_key, order.run)
        try:
            if self._mounts:
                self._mounts.refresh()
            pid, outcome = spawn(order.program, tag, self._worker.fileno())
        except OSError as error:
            failure = Hold(
                f"Failed to start a process: {error.strerror}", HoldCode.CANNOT_START, error.errno or 0
            )
            self._report(Gone(order.run, boot_time(), Usage(), interrupted=False, failure=failure))
            return
        tree = Tree(order.run, tag, pid, outcome, order.deadline)
        self._by_tag[tag] = self._by_pid[pid] = self._starting[outcome] = tree
        self._poller.register(outcome, select.POLLIN)

    def _learn_outcome(self, tree: Tree) -> None:
        if tree.outcome is not None:
            self._poller.unregister(tree.outcome)
            del self._starting[tree.outcome]
            tree.failure, tree.outcome = read_outcome(tree.outcome), None
            if tree.failure is None and not tree.killed:
                self._report(Launched(tree.run, tree.began))

    def _extend(self, order: Extend) -> None:
        for run, deadline in order.deadlines.items():
            if tree := self._tree_of(run):
                tree.deadline = max(tree.deadline, deadline)
        self._report(Measured(self._sample()))

    def _terminate(self, tree: Tree, order: Terminate) -> None:
        if order.grace <= 0 or tree.outcome is not None:
            self._kill(tree)
        elif tree.ended is None:
            tree.interrupted = True
            tree.grace_ends = min(tree.grace_ends, boot_time() + order.grace)
            processes.kill(tree.pid, order.signal)
            processes.kill(tree.pid, signal.SIGCONT)

    def _enforce_deadlines(self) -> None:
        now = boot_time()
        if now >= self._next_deadline_check:
            self._next_deadline_check = now + POLL_MILLISECONDS / 2000
            # A first process that outlives SIGKILL is stuck in the kernel. The rest must not wait for it.
            if stuck := {tree.run for tree in self._by_pid.values() if tree.killed}:
                processes.kill_tagged(self._worker_key, stuck)
            for tree in self._by_pid.values():
                if now >= min(tree.deadline, tree.grace_ends):
                    self._kill(tree)

    def _kill(self, tree: Tree) -> None:
        if tree.ended is None and not tree.killed:
            tree.interrupted = tree.killed = True
            processes.kill(tree.pid)
            processes.kill(-tree.pid)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                first = self._by_pid.pop(dead.si_pid, None)
                tree = first or self._by_tag.get(processes.tag_of(dead.si_pid) or 0)
                _, status, used = os.wait4(dead.si_pid, 0)
                if tree:
                    self._charge(tree, used)
                if first:
                    self._learn_outcome(first)
                    code = os.waitstatus_to_exitcode(status)
                    first.exit, first.ended = Exit(abs(code), code < 0, os.WCOREDUMP(status)), boot_time()
                    self._ending.append(first)

    def _charge(self, tree: Tree, used: resource.struct_rusage) -> None:
        tree.user_seconds += used.ru_utime
        tree.system_seconds += used.ru_stime
        # A first process starts as a copy of us, so a peak no higher than ours says nothing of the job.
        if used.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            tree.resident_kib = max(tree.resident_kib, used.ru_maxrss)

    def _orphans(self) -> dict[int, Tree | None]:
        """Our children other than first processes. All else that is left of any run descends from these."""
        pids = (pid for pid in processes.own_children() if pid not in self._by_pid)
        return {pid: self._by_tag.get(processes.tag_of(pid) or 0) for pid in pids}

    def _finish_ending_trees(self) -> None:
        if not self._ending:
            return
        now = boot_time()
        left = {pid: tree for pid, tree in self._orphans().items() if tree is None or tree.ended is not None}
        if left:
            family = processes.Family()
            for pid in {member.pid for orphan in left for member in family.tree(orphan)}:
                processes.kill(pid)
        self._strays = {pid: self._strays.get(pid, now) for pid, tree in left.items() if tree is None}
        if any(now < seen + STRAY_PATIENCE_SECONDS for seen in self._strays.values()):
            return
        for tree in [tree for tree in self._ending if tree not in left.values()]:
            self._ending.remove(tree)
            del self._by_tag[tree.tag]
            usage = Usage(tree.user_seconds, tree.system_seconds, tree.resident_kib)
            self._report(Gone(tree.run, tree.ended or now, usage, tree.interrupted, tree.exit, tree.failure))

    def _sample(self) -> dict[int, Usage]:
        now = boot_time()
        settled = {pid: tree for pid, tree in self._by_pid.items() if now > tree.began + SETTLE_SECONDS}
        if not settled or now < self._next_sample:
            return {}
        self._next_sample = now + SAMPLE_SECONDS
        family = processes.Family()
        members: dict[Tree, list[processes.Process]] = {
            tree: [] for tree in settled.values() if tree.outcome is None
        }
        for root, owner in (*settled.items(), *self._orphans().items()):
            if owner in members:
                members[owner] += family.tree(root)
        usages = {}
        for tree, alive in members.items():
            tree.resident_kib = max(tree.resident_kib, sum(process.resident_kib for process in alive))
            user = tree.user_seconds + sum(process.user_seconds for process in alive)
            system = tree.system_seconds + sum(process.system_seconds for process in alive)
            usages[tree.run] = Usage(user, system, tree.resident_kib)
        return usages


def main() -> None:
    worker = socket.socket(fileno=int(sys.argv[1]))
    worker.set_inheritable(False)
    os.umask(0o022)
    # Jobs inherit ignored and blocked signals, and must not depend on how the worker was started.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    # A service manager signals every process at once. The worker must be left to vacate jobs in order.
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    mounts = contain(worker.fileno())
    # A collection would write to pages that each fork must then copy. Nothing here makes cycles.
    gc.disable()
    Keeper(worker, int(sys.argv[2]), mounts).run()


if __name__ == "__main__":
    main()
