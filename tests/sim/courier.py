"""The courier, the users' files and job logs, and the transfers between the courier and a porter."""

import itertools

from msgspec import msgpack

from kuntur.protocol.courier import (
    AppendLog,
    Discard,
    ForgetRuns,
    Grant,
    LogWritten,
    Manifest,
    PruneSpool,
    Publish,
    Published,
    Redeem,
    Rename,
    Staged,
)
from kuntur.protocol.joblog import Entry
from kuntur.protocol.link import Hold, HoldCode
from tests.sim.timeline import Program
from tests.sim.tracing import brief

TEMPORARY = b".kuntur-"
INTERRUPTED = "interrupted"
DONE = "done"

_entries = msgpack.Decoder(Entry)


class Files:
    """An output holds the number of the run that wrote it. A log holds (encoded entry, proc) pairs."""

    def __init__(self):
        self.outputs = {}
        self.logs = {}
        self.broken_until = {"logs": 0.0, "transfers": 0.0, "renames": 0.0}
        self.slow_until = 0.0


def events_of(entries):
    decoded = ((entry, _entries.decode(entry)) for entry in entries)
    return [(entry, proc) for entry, of in decoded for proc in range(of.first, of.first + of.count)]


class Transfer:
    """A porter's call. `answer` gets DONE, INTERRUPTED or a Hold, once."""

    def __init__(self, worker, sandbox, output, answer):
        self.worker = worker
        self.sandbox = sandbox
        self.output = output
        self.renames = []
        self._answer = answer
        world = worker.world
        scheduler = world.scheduler
        if worker.host.route.is_cut or not (scheduler.courier and scheduler.courier.alive):
            worker.after(world.rng.uniform(0.01, 3), self.finish, INTERRUPTED)
        else:
            scheduler.courier.admit(self)

    @property
    def is_connected(self):
        return self._answer is not None and self.worker.alive and not self.worker.host.route.is_cut

    def finish(self, result):
        if answer := self._answer:
            self._answer = None
            self.worker.after(self.worker.world.moment(), answer, self.sandbox, result)


class Courier(Program):
    """Each order has a thread of its own, so orders overtake each other. Reports stay in order."""

    def __init__(self, scheduler):
        super().__init__(scheduler.world)
        self._scheduler = scheduler
        self._files = scheduler.world.files
        self._calls = itertools.count()
        self._asking = {}
        self._by_ticket = {}
        self._steps = {
            AppendLog: self._append,
            Grant: self._granted,
            Publish: self._publish,
            PruneSpool: lambda order: None,
            ForgetRuns: lambda order: None,
            Discard: lambda order: self._discard(order.renames),
        }

    def order(self, order):
        self.after(self._duration(), self._steps[type(order)], order)

    def _duration(self):
        is_slow = self.world.now < self._files.slow_until and self.world.chance(0.5)
        return self.world.rng.uniform(0, 5) if is_slow else self.world.moment()

    def _is_broken(self, part):
        return self.world.now < self._files.broken_until[part]

    def _report(self, report):
        if self.world.trace and not isinstance(report, LogWritten):
            self.world.say("courier", brief(report))
        self._scheduler.after(0.002, self._scheduler.handle, report)

    def _append(self, order):
        world, log = self.world, self._files.logs.setdefault(order.path, [])
        events = events_of(order.entries)
        if order.doubtful:
            for present in log[order.offset :]:
                if events and present == events[0]:
                    world.note("courier", "log entry found already written")
                    del events[0]
        fails = self._is_broken("logs")
        for encoded, proc in events[: world.rng.randint(0, len(events))] if fails else events:
            log.append((encoded, proc))
            world.on_logged(_entries.decode(encoded), proc)
        error = "No space left on device" if fails else ""
        # The wait leaves room for a crash between the write and its receipt.
        self.after(world.moment(), self._report, LogWritten(order.owner, order.path, len(log), error))

    def admit(self, transfer):
        ticket = transfer.sandbox.order.ticket
        if earlier := self._by_ticket.get(ticket):
            self._break_off(earlier, INTERRUPTED)
        call = next(self._calls)
        self._asking[call] = self._by_ticket[ticket] = transfer
        self._report(Redeem(call, ticket, transfer.output))

    def _is_current(self, transfer):
        return self._by_ticket.get(transfer.sandbox.order.ticket) is transfer

    def _break_off(self, transfer, result):
        self._discard(transfer.renames)
        self._close(transfer, result)

    def _close(self, transfer, result):
        del self._by_ticket[transfer.sandbox.order.ticket]
        transfer.finish(result)

    def _granted(self, grant):
        transfer = self._asking.pop(grant.call)
        if not self._is_current(transfer):
            return
        if grant.plan is None:
            self.world.note("courier", "ticket refused")
            self._close(transfer, INTERRUPTED)
            return
        if transfer.output:
            for name in transfer.sandbox.written:
                target = b"%s/%s" % (grant.plan.directory, name)
                transfer.renames.append(Rename(b"%s%d-%s" % (TEMPORARY, grant.run, target), target))
                self._files.outputs[transfer.renames[-1].temporary] = transfer.sandbox.order.run
        self.world.delicate(transfer.worker.host, transfer.sandbox.job)
        self.after(self._duration() + self.world.rng.choice((0, 0, 1.5)), self._moved, transfer, grant)

    def _moved(self, transfer, grant):
        world = self.world
        if not self._is_current(transfer):
            return
        # A porter that has gone may have sent its last byte first.
        if not transfer.is_connected and (not transfer.output or world.chance(0.5)):
            world.note("courier", "transfer interrupted")
            self._break_off(transfer, INTERRUPTED)
        elif self._is_broken("transfers"):
            world.note("courier", "transfer failed")
            code = HoldCode.OUTPUT_TRANSFER if transfer.output else HoldCode.INPUT_TRANSFER
            self._break_off(transfer, Hold("Permission denied", code, 13))
        else:
            if transfer.output:
                is_whole = len(transfer.renames) == len(grant.plan.outputs)
                missing = None if is_whole else Hold("without writing it all", HoldCode.OUTPUT_TRANSFER, 2)
                self._report(Staged(grant.run, grant.owner, Manifest(transfer.renames, 1, 1, missing)))
                world.delicate(transfer.worker.host, transfer.sandbox.job)
            self._close(transfer, DONE if transfer.is_connected else INTERRUPTED)

    def _publish(self, order, done=0):
        """One rename a step, so that a crash can come between two."""
        outputs = self._files.outputs
        if done == len(order.renames):
            self._report(Published(order.run))
            return
        rename = order.renames[done]
        is_there = rename.temporary in outputs
        if self._is_broken("renames") if is_there else not self.was_renamed(rename, order.run):
            self.world.note("courier", "rename failed")
            self._discard(order.renames)
            self.world.delicate(None, None)
            failure = Hold("Cannot rename", HoldCode.OUTPUT_TRANSFER, 13)
            self.after(self.world.moment(), self._report, Published(order.run, failure))
            return
        if is_there:
            outputs[rename.target] = outputs.pop(rename.temporary)
        else:
            self.world.note("courier", "rename replayed")
        self.after(self._duration(), self._publish, order, done + 1)

    def was_renamed(self, rename, run):
        """A lane tells its own file from an older one by the time at which it was modified."""
        return self._files.outputs.get(rename.target) == run

    def _discard(self, renames):
        for rename in renames:
            if self._files.outputs.pop(rename.temporary, None):
                self.world.say("courier", "discards", rename.temporary)

    def die(self):
        if self.alive:
            self.alive = False
            self.world.couriers_lost += 1
            for transfer in self._by_ticket.values():
                transfer.finish(INTERRUPTED)
            self._scheduler.after(0.003, self._scheduler.on_courier_died)
