"""A worker's decisions, above all when a run must end. Times are the worker's own steady clock.

Each `on_` method takes an event. `drain` hands over what the shell must then do, in order.
"""

from enum import Enum

from msgspec import Struct
from msgspec.structs import replace

from kuntur.protocol import link as wire
from kuntur.protocol.joblog import Exit
from kuntur.protocol.keeper import Extend, Gone, Launched, Measured
from kuntur.protocol.link import Cause, Hold, Usage

CLOCK_DRIFT_MAX = 0.01
KILL_MARGIN_SECONDS = 2.0
USAGE_REPORT_SECONDS = 60.0
ENDED_BY_SIGTERM = (Exit(15, by_signal=True), Exit(128 + 15))


def lease_deadline(renewal_sent: float, lease: float) -> float:
    # Count from when we sent the renewal, not from its reply. The scheduler counts from receipt, so a
    # slow reply would push our deadline past its own, and this copy would overlap with the next.
    return renewal_sent + lease * (1 - CLOCK_DRIFT_MAX) - KILL_MARGIN_SECONDS


class Stage(Enum):
    PREPARING = "preparing"
    LAUNCHED = "launched"
    ENDED = "ended"


class Tenancy(Struct, omit_defaults=True):
    """A run on this worker. Once it has ended, this is the result that is kept until it is acknowledged.

    `cause` is set as soon as we decide to end the run. `busy` means that files are moving.
    """

    order: wire.Start
    deadline: float
    stage: Stage = Stage.PREPARING
    scratch: str = ""
    executed: float | None = None
    ended: float | None = None
    fenced: float | None = None
    usage: Usage = Usage()
    usage_due: float = 0.0
    cause: Cause | None = None
    exit: Exit | None = None
    hold: Hold | None = None
    busy: bool = False
    delivery: int = 0
    undeliverable: Hold | None = None
    remembered: bool = False
    unwanted: bool = False


class Prepare(Struct, frozen=True):
    """Make the sandbox and fetch the inputs. Answer with `on_prepared` or `on_not_prepared`."""

    order: wire.Start


class Begin(Struct, frozen=True):
    run: int
    deadline: float


class Signal(Struct, frozen=True):
    run: int
    gently: bool


class Fence(Struct, frozen=True):
    """Kill the run's processes without relying on the keeper."""

    run: int


class SendOutputs(Struct, frozen=True):
    """Answer with `on_sent`."""

    run: int
    delivery: int


class Abandon(Struct, frozen=True):
    """Cut short the files that are moving. The usual answer still comes."""

    run: int


class Remember(Struct, frozen=True):
    """Write the result down for the worker's next life."""

    tenancy: Tenancy


class Clear(Struct, frozen=True):
    run: int


class HangUp(Struct, frozen=True):
    pass


Effect = (
    Prepare
    | Begin
    | Extend
    | Signal
    | Fence
    | SendOutputs
    | Abandon
    | Remember
    | Clear
    | HangUp
    | wire.Reports
)


class Worker:
    def __init__(self, introduction: wire.Hello, results: list[Tenancy]) -> None:
        """`results` are those that an earlier life remembered."""
        self._hello = introduction
        self.runs = {
            kept.order.run: replace(kept, busy=False, delivery=0, undeliverable=None) for kept in results
        }
        self.name = introduction.name
        self.load = 0.0
        self.leaving = False
        self.linked = False
        self.welcomed = False
        self.refusal = ""
        self._heard = 0.0
        self._next_heartbeat = 0.0
        self._sent = 0
        self._received = -1
        self._effects: list[Effect] = []
        self._reports: list[wire.AnyReport] = []

    def drain(self) -> list[Effect]:
        effects, self._effects = self._effects, []
        reports, self._reports = self._reports, []
        for start in range(0, len(reports) if self.linked else 0, wire.REPORTS_PER_MESSAGE):
            self._sent += 1
            effects.append(wire.Reports(self._sent, reports[start : start + wire.REPORTS_PER_MESSAGE]))
        return effects

    def on_linked(self, now: float) -> None:
        self._hello = replace(self._hello, attempt=self._hello.attempt + 1)
        self.linked, self.welcomed, self._heard, self._received = True, False, now, -1
        self._reports.clear()
        self._renew(now)

    def on_unlinked(self) -> None:
        self.linked = self.welcomed = False
        self._remember_results()

    def on_orders(self, orders: wire.Orders, now: float) -> None:
        if not self.linked or orders.serial <= self._received:
            return
        self._received, self._heard = orders.serial, now
        for order in orders.items:
            if isinstance(order, wire.Renewed):
                self._on_renewed(order, now)
            elif isinstance(order, wire.NotYet):
                self.refusal = order.reason
            elif isinstance(order, wire.Reconfigure):
                pass
            elif isinstance(order, wire.Start):
                self._on_start(order, now)
            elif (tenancy := self.runs.get(order.run)) is None:
                if isinstance(order, wire.Stop):
                    self._reports.append(wire.Ended(order.run, Cause.STOPPED))
            elif isinstance(order, wire.Stop):
                self._stop(tenancy, Cause.STOPPED, order.gently, now)
            elif isinstance(order, wire.Deliver):
                self._on_deliver(tenancy, order.delivery)
            elif isinstance(order, wire.Forget):
                self._forget(tenancy, now)

    def _on_renewed(self, reply: wire.Renewed, now: float) -> None:
        self._expire(now)
        wanted = set(reply.wanted)
        deadlines = {}
        for run, tenancy in list(self.runs.items()):
            if run not in wanted:
                self._forget(tenancy, now)
            elif tenancy.stage is not Stage.ENDED and tenancy.fenced is None:
                tenancy.deadline = max(tenancy.deadline, lease_deadline(reply.stamp, tenancy.order.lease))
                deadlines[run] = tenancy.deadline
        self._effects.append(Extend(deadlines))
        if not self.welcomed:
            self.welcomed, self.name, self.refusal = True, reply.name, ""
            for tenancy in self.runs.values():
                self._report(tenancy, now)

    def _on_start(self, order: wire.Start, now: float) -> None:
        deadline = lease_deadline(order.stamp, order.lease)
        # An order that came too late is dropped. Our next renewal brings it back with a fresh lease.
        if order.run in self.runs or deadline <= now:
            return
        tenancy = self.runs[order.run] = Tenancy(order, deadline)
        if self.leaving:
            self._stop(tenancy, Cause.WORKER_LEAVING, False, now)
        else:
            self._prepare(tenancy)

    def _prepare(self, tenancy: Tenancy) -> None:
        tenancy.busy = True
        self._effects.append(Prepare(tenancy.order))

    def on_prepared(self, run: int, scratch: str, size: int, now: float) -> None:
        tenancy = self._no_longer_busy(run)
        if tenancy.stage is Stage.PREPARING:
            tenancy.stage, tenancy.scratch = Stage.LAUNCHED, scratch
            tenancy.usage = Usage(disk_kib=(size + 1023) // 1024, bytes_received=size)
            # The keeper starts nothing past its deadline, and reports such a run as interrupted.
            self._effects.append(Begin(run, tenancy.deadline))

    def on_not_prepared(self, run: int, hold: Hold | None, now: float) -> None:
        """Without `hold` the cause may pass, and the next heartbeat tries again."""
        tenancy = self._no_longer_busy(run)
        if hold and tenancy.stage is Stage.PREPARING:
            tenancy.hold = hold
            self._end(tenancy, Cause.COULD_NOT_START, now, now)

    def _no_longer_busy(self, run: int) -> Tenancy:
        tenancy = self.runs[run]
        tenancy.busy = False
        self._clear_if_done(tenancy)
        return tenancy

    def on_launched(self, report: Launched, now: float) -> None:
        tenancy = self.runs[report.run]
        tenancy.executed = report.at
        self._report(tenancy, now)

    def on_measured(self, report: Measured, now: float) -> None:
        for run, usage in report.usages.items():
            self.on_usage(run, usage, now)

    def on_usage(self, run: int, usage: Usage, now: float) -> None:
        if (tenancy := self.runs.get(run)) and tenancy.stage is Stage.LAUNCHED:
            tenancy.usage = _greater(tenancy.usage, usage)
            if now >= tenancy.usage_due:
                self._report(tenancy, now)

    def on_gone(self, report: Gone, now: float) -> None:
        tenancy = self.runs[report.run]
        tenancy.usage = _greater(tenancy.usage, report.usage)
        # A service manager signals the jobs along with us, and may get there before the keeper does.
        shut_down = tenancy.cause is Cause.WORKER_LEAVING and report.exit in ENDED_BY_SIGTERM
        if report.interrupted or shut_down or (tenancy.fenced is not None and report.at >= tenancy.fenced):
            cause = tenancy.cause or Cause.LEASE_EXPIRED
        elif report.failure:
            cause, tenancy.hold = Cause.COULD_NOT_START, report.failure
        else:
            cause, tenancy.exit = Cause.EXITED, report.exit
        self._end(tenancy, cause, report.at, now)

    def on_keeper_lost(self, now: float) -> None:
        """The keeper is dead, and so is every process that it started."""
        for tenancy in list(self.runs.values()):
            if tenancy.stage is Stage.LAUNCHED:
                self._end(tenancy, tenancy.cause or Cause.KEEPER_LOST, now, now)

    def _on_deliver(self, tenancy: Tenancy, delivery: int) -> None:
        if delivery > tenancy.delivery:
            tenancy.delivery, tenancy.undeliverable = delivery, None
        if tenancy.undeliverable:
            self._reports.append(wire.DeliveryFailed(tenancy.order.run, delivery, tenancy.undeliverable))
        elif not tenancy.busy and tenancy.cause is Cause.EXITED:
            tenancy.busy = True
            self._effects.append(SendOutputs(tenancy.order.run, delivery))

    def on_sent(self, run: int, delivery: int, hold: Hold | None) -> None:
        """Unless the outputs have arrived for good, the scheduler will ask for them again."""
        tenancy = self._no_longer_busy(run)
        if hold and delivery == tenancy.delivery:
            tenancy.undeliverable = hold
            self._reports.append(wire.DeliveryFailed(run, delivery, hold))

    def on_leave(self, gently: bool, now: float) -> None:
        self.leaving = True
        self._renew(now)
        for tenancy in list(self.runs.values()):
            self._stop(tenancy, Cause.WORKER_LEAVING, gently, now)

    def on_tick(self, now: float) -> None:
        """Must come several times within KILL_MARGIN_SECONDS."""
        self._expire(now)
        if now < self._next_heartbeat:
            return
        if self.linked and now - self._heard > wire.SILENCE_SECONDS:
            self._effects.append(HangUp())
            self.on_unlinked()
        self._renew(now)
        self._remember_results()
        for tenancy in self.runs.values():
            if tenancy.stage is Stage.PREPARING and not tenancy.busy and self.welcomed:
                self._prepare(tenancy)
            elif tenancy.stage is Stage.ENDED and not tenancy.delivery:
                self._report(tenancy, now)

    def _renew(self, now: float) -> None:
        self._next_heartbeat = now + wire.HEARTBEAT_SECONDS
        renewal = wire.Renew(now, list(self.runs), self.load, self.leaving)
        self._reports.append(renewal if self.welcomed else replace(self._hello, renew=renewal))

    def _expire(self, now: float) -> None:
        for tenancy in list(self.runs.values()):
            if tenancy.stage is not Stage.ENDED and tenancy.deadline <= now:
                self._stop(tenancy, Cause.LEASE_EXPIRED, False, now)
                if tenancy.stage is Stage.LAUNCHED:
                    tenancy.fenced = tenancy.fenced or now
                    self._effects.append(Fence(tenancy.order.run))

    def _stop(self, tenancy: Tenancy, cause: Cause, gently: bool, now: float) -> None:
        if tenancy.stage is Stage.PREPARING:
            if tenancy.busy:
                self._effects.append(Abandon(tenancy.order.run))
            self._end(tenancy, cause, now, now)
        elif tenancy.stage is Stage.LAUNCHED and (tenancy.cause is None or not gently):
            tenancy.cause = tenancy.cause or cause
            self._effects.append(Signal(tenancy.order.run, gently))

    def _end(self, tenancy: Tenancy, cause: Cause, at: float, now: float) -> None:
        tenancy.stage, tenancy.cause, tenancy.ended = Stage.ENDED, cause, at
        # Most results are acknowledged within milliseconds, and are not worth a file until a heartbeat.
        if tenancy.order.ticket or not self.welcomed:
            self._remember(tenancy)
        self._report(tenancy, now)
        self._clear_if_done(tenancy)

    def _remember_results(self) -> None:
        for tenancy in self.runs.values():
            self._remember(tenancy)

    def _remember(self, tenancy: Tenancy) -> None:
        if tenancy.stage is Stage.ENDED and not tenancy.remembered and not tenancy.unwanted:
            tenancy.remembered = True
            self._effects.append(Remember(tenancy))

    def _forget(self, tenancy: Tenancy, now: float) -> None:
        tenancy.unwanted = True
        if tenancy.stage is not Stage.ENDED:
            self._stop(tenancy, Cause.STOPPED, False, now)
        elif tenancy.busy:
            self._effects.append(Abandon(tenancy.order.run))
        else:
            self._clear_if_done(tenancy)

    def _clear_if_done(self, tenancy: Tenancy) -> None:
        if tenancy.unwanted and tenancy.stage is Stage.ENDED and not tenancy.busy:
            del self.runs[tenancy.order.run]
            self._effects.append(Clear(tenancy.order.run))

    def _report(self, tenancy: Tenancy, now: float) -> None:
        if not self.welcomed or tenancy.unwanted:
            return
        run, execution = tenancy.order.run, None
        if tenancy.executed is not None:
            age = max(0.0, now - tenancy.executed)
            execution = wire.Execution(tenancy.scratch, age, tenancy.usage)
            # Often at first, when people watch and memory grows, and then seldom.
            tenancy.usage_due = now + min(age, USAGE_REPORT_SECONDS)
        if tenancy.ended is not None and tenancy.cause is not None:
            age = max(0.0, now - tenancy.ended)
            # This says all that an unsent report of the run's start would.
            if self._reports and isinstance(last := self._reports[-1], wire.Running) and last.run == run:
                self._reports.pop()
            self._reports.append(wire.Ended(run, tenancy.cause, age, execution, tenancy.exit, tenancy.hold))
        elif execution:
            self._reports.append(wire.Running(run, execution))


def _greater(a: Usage, b: Usage) -> Usage:
    return Usage(
        max(a.user_seconds, b.user_seconds),
        max(a.system_seconds, b.system_seconds),
        max(a.resident_kib, b.resident_kib),
        max(a.disk_kib, b.disk_kib),
        max(a.bytes_received, b.bytes_received),
    )
