"""The shell round a worker's decisions: it carries out their effects and feeds back what happens."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import lru_cache
from typing import Any

from kuntur.classad.engine import quote
from kuntur.core import files, values
from kuntur.core import worker as core
from kuntur.core.program import plan_program, vacate_terms
from kuntur.errors import KunturError
from kuntur.protocol import keeper, porter, transfer
from kuntur.protocol import link as wire
from kuntur.protocol.link import Hold, HoldCode
from kuntur.protocol.resources import Resources
from kuntur.settings import Settings
from kuntur.system.daemon import crash
from kuntur.worker.custody import Custody
from kuntur.worker.keeper.processes import boot_time
from kuntur.worker.run_log import RunLog
from kuntur.worker.sandboxes import Sandbox, Sandboxes, ad_file
from kuntur.worker.shipping import Shipping
from kuntur.worker.tenants import Tenants

TICK_SECONDS = 0.25
DISK_SAMPLE_SECONDS = 30.0
# One at each heartbeat.
CREATION_TRIES = 150

log = logging.getLogger(__name__)


class Agent:
    def __init__(
        self,
        hello: wire.Hello,
        worker_key: int,
        settings: Settings,
        shipping: Shipping,
        sandboxes: Sandboxes,
        results: list[core.Tenancy],
        tenants: Tenants,
        run_log: RunLog,
    ) -> None:
        self.core = core.Worker(hello, results)
        self.custody = Custody(worker_key, self._on_keeper_report, self._on_keeper_lost)
        self.sandboxes = sandboxes
        self._tenants = tenants
        self._run_log = run_log
        self.send: Callable[[wire.Reports], None] = lambda reports: None
        self.hang_up: Callable[[], object] = lambda: None
        self._hello = hello
        self._settings = settings
        self._shipping = shipping
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_due = False
        self._fenced: set[int] = set()
        self._slot_ad = lru_cache(maxsize=256)(self._format_slot_ad)
        self._performers: dict[type, Callable[[Any], object]] = {
            core.Prepare: self._prepare,
            core.Begin: self._begin,
            keeper.Extend: self.custody.send,
            core.Signal: self._signal,
            core.SendOutputs: lambda effect: self.in_background(self._send_outputs(effect)),
            core.Abandon: self._abandon,
            core.Remember: lambda effect: self.sandboxes.remember(effect.tenancy),
            core.HangUp: lambda effect: self.hang_up(),
            wire.Reports: lambda reports: self.send(reports),
        }

    def act_soon(self) -> None:
        """Call after any event. The events of one turn of the loop share one message to the scheduler."""
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._act)

    def _act(self) -> None:
        try:
            self._perform_effects()
        except Exception as error:
            crash(error)
        self._is_due = False

    def _perform_effects(self) -> None:
        finished = []
        while effects := self.core.drain():
            if overdue := {effect.run for effect in effects if isinstance(effect, core.Fence)}:
                if fresh := overdue - self._fenced:
                    log.warning("Killing %d jobs whose leases have run out.", len(fresh))
                self._fenced = overdue
                self.custody.fence(overdue)
            for effect in effects:
                if isinstance(effect, core.Clear):
                    finished.append(effect)
                elif not isinstance(effect, core.Fence):
                    self._performers[type(effect)](effect)
        # Tidying up can wait until the next jobs are on their way.
        for effect in finished:
            self._clear(effect)

    def in_background(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            crash(error)  # The core would wait for its answer for ever.

    async def keep_time(self) -> None:
        while True:
            self.core.load = os.getloadavg()[0]
            self.core.on_tick(boot_time())
            self.sandboxes.spares.discard()
            self.act_soon()
            await asyncio.sleep(TICK_SECONDS)

    async def measure_disks(self) -> None:
        while True:
            await asyncio.sleep(DISK_SAMPLE_SECONDS)
            for run, sandbox in list(self.sandboxes.by_run.items()):
                if run in self.core.runs and self.core.runs[run].stage is core.Stage.LAUNCHED:
                    place = sandbox.place
                    measuring = self.sandboxes.ask_porter(place.account, porter.Measure(place.sandbox))
                    with suppress(TimeoutError):
                        answer = await asyncio.wait_for(measuring, DISK_SAMPLE_SECONDS)
                        if isinstance(answer, transfer.Done):
                            self.core.on_usage(run, wire.Usage(disk_kib=answer.disk_kib), boot_time())

    def _on_keeper_report(self, report: keeper.KeeperReport) -> None:
        if isinstance(report, keeper.Gone):
            self._run_log.ended(self.core.runs[report.run].order, report)
            self.core.on_gone(report, boot_time())
        elif isinstance(report, keeper.Launched):
            self.core.on_launched(report, boot_time())
        elif isinstance(report, keeper.Measured):
            self.core.on_measured(report, boot_time())
        self.act_soon()

    def _on_keeper_lost(self) -> None:
        self.core.on_keeper_lost(boot_time())
        self.act_soon()

    def _prepare(self, effect: core.Prepare) -> None:
        order = effect.order
        try:
            sandbox = self._sandbox_for(order)
        except (KunturError, OSError) as error:
            self.core.on_not_prepared(order.run, self._hold_for(order.run, error), boot_time())
            return
        if order.ticket is None:
            self.core.on_prepared(order.run, values.readable(sandbox.place.sandbox), 0, boot_time())
        else:
            self.in_background(self._fetch_inputs(sandbox))

    def _sandbox_for(self, order: wire.Start) -> Sandbox:
        known = self.sandboxes.by_run
        if (sandbox := known.get(order.run)) is None:
            place = self._tenants.place_for(order, self.sandboxes.path_for(order.run), known.values())
            sandbox = known[order.run] = Sandbox(order, place)
        if sandbox.program is None:
            self.sandboxes.create(sandbox, self._slot_ad(self.core.name, order.slot, order.allocation))
            if order.ticket:
                files.plan_files(sandbox.job)
            sandbox.program = plan_program(order, sandbox.job, sandbox.place)
        return sandbox

    def _hold_for(self, run: int, error: KunturError | OSError) -> Hold | None:
        """The machine's own trouble, such as a full disk, is waited out, or it would hold the whole queue."""
        sandbox = self.sandboxes.by_run.get(run)
        if isinstance(error, KunturError) or sandbox is None:
            return Hold(values.readable(f"Cannot prepare the job: {error}"[:2000]), HoldCode.CANNOT_START)
        reason = f"Cannot make the sandbox {values.readable(sandbox.place.sandbox)}: {error.strerror}"
        sandbox.failed_creations += 1
        if sandbox.failed_creations == 1:
            log.warning("%s. Trying again.", reason)
        is_lasting = sandbox.failed_creations > CREATION_TRIES
        return Hold(reason, HoldCode.CANNOT_START, error.errno or 0) if is_lasting else None

    def _format_slot_ad(self, name: str, slot: int, size: Resources) -> bytes:
        own = {
            "MyType": '"Machine"',
            "Name": quote(f"slot1_{slot}@{name}"),
            "Machine": quote(name),
            "SlotID": "1",
            "SlotType": '"Dynamic"',
            "Cpus": str(size.cpus),
            "Memory": str(size.memory),
            "Disk": str(size.disk),
            "TotalCpus": f"{self._hello.capacity.cpus}.0",
            "TotalMemory": str(self._hello.capacity.memory),
        }
        return ad_file(self._hello.ad | own)

    async def _fetch_inputs(self, sandbox: Sandbox) -> None:
        run, place = sandbox.order.run, sandbox.place
        answer = await self._shipping.fetch_inputs(sandbox)
        if isinstance(answer, transfer.Fetched):
            sandbox.baseline = answer.baseline
            self.core.on_prepared(run, values.readable(place.sandbox), answer.size, boot_time())
        else:
            self.core.on_not_prepared(run, _lasting_failure(run, answer), boot_time())
        self.act_soon()

    async def _send_outputs(self, effect: core.SendOutputs) -> None:
        answer = await self._shipping.send_outputs(self.sandboxes.by_run[effect.run])
        self.core.on_sent(effect.run, effect.delivery, _lasting_failure(effect.run, answer))
        self.act_soon()

    def _begin(self, effect: core.Begin) -> None:
        program = self.sandboxes.by_run[effect.run].program
        assert program is not None
        self._run_log.started(self.core.runs[effect.run].order, program)
        self.custody.send(keeper.Launch(effect.run, effect.deadline, program))

    def _signal(self, effect: core.Signal) -> None:
        job = self.sandboxes.by_run[effect.run].job
        number, grace = (
            vacate_terms(job, self._settings.machine.vacate_seconds) if effect.gently else (signal.SIGKILL, 0)
        )
        self.custody.send(keeper.Terminate(effect.run, int(number), grace))

    def _abandon(self, effect: core.Abandon) -> None:
        if sandbox := self.sandboxes.by_run.get(effect.run):
            sandbox.cut_calls_short()

    def _clear(self, effect: core.Clear) -> None:
        if sandbox := self.sandboxes.clear_quickly(effect.run):
            self.in_background(self._remove(sandbox))

    async def _remove(self, sandbox: Sandbox) -> None:
        await self.sandboxes.remove(sandbox.place.sandbox, sandbox.place.account)
        del self.sandboxes.by_run[sandbox.order.run]


def _lasting_failure(run: int, answer: object) -> Hold | None:
    if isinstance(answer, transfer.Interrupted):
        log.info("Run %d: a transfer was interrupted: %s", run, answer.reason)
    return answer.hold if isinstance(answer, transfer.Failed) else None
