"""A run's sandbox, and the calls with which its worker has files fetched, looked at, copied and sent."""

from kuntur.protocol.courier import Cargo
from kuntur.protocol.link import Cause, Hold
from kuntur.protocol.porter import Sight
from kuntur.protocol.transfer import Failed, Interrupted
from tests.sim.transfers import DONE, INTERRUPTED, Call, Transfer

DUMP = b"dump"
COPY_SECONDS_MAX = 0.4
GAP_POLL_SECONDS = 0.1


class Sandbox:
    """`written` counts its outputs. `restored` is the generation that its dump came from."""

    def __init__(self, order, part):
        self.order = order
        self.part = part
        self.process = self.dump = self.restored = None
        self.calls = []
        self.snapshots = {}
        self.written = 0
        self.is_staged = False

    @property
    def is_being_written(self):
        process = self.process
        return bool(self.dump and process and process.ended is None and process.is_writing)


class Porter:
    def __init__(self, worker):
        self._worker = worker
        self._world = worker.world
        self._host = worker.host

    def _tell(self, event, *arguments):
        event(*arguments)
        self._worker.act_soon()

    def prepare(self, effect):
        order, worker = effect.order, self._worker
        if (sandbox := self._host.sandboxes.get(order.run)) is None:
            sandbox = self._host.sandboxes[order.run] = Sandbox(order, self._world.users.part_in(order))
            self._world.on_ordered(sandbox)

        def on_fetched(result):
            if result == DONE and order.resumes:
                Transfer(
                    worker, sandbox, lambda result: on_filled(result, Cause.BAD_CHECKPOINT), Cargo.CHECKPOINT
                )
            else:
                on_filled(result, Cause.COULD_NOT_START)

        def on_filled(result, cause):
            if result == DONE:
                sandbox.is_staged = True
                restored = self._sight(sandbox) if order.resumes else None
                self._tell(worker.core.on_prepared, order.run, "scratch", 1, worker.now(), restored)
            else:
                self._tell(worker.core.on_not_prepared, order.run, _lasting(result), worker.now(), cause)

        if order.ticket is None:
            on_filled(DONE, None)
        else:
            Transfer(worker, sandbox, on_fetched)

    def send_outputs(self, effect):
        def on_sent(result):
            self._tell(self._worker.core.on_sent, effect.run, effect.delivery, _lasting(result))

        Transfer(self._worker, self._host.sandboxes[effect.run], on_sent, output=True)

    def _sight(self, sandbox):
        files = {DUMP: sandbox.dump.stamp} if sandbox.dump else {}
        writing = DUMP if sandbox.is_being_written else b""
        return Sight(int(self._world.now * 1e9), files, {}, [] if files else [DUMP], writing)

    def look(self, effect):
        worker, sandbox = self._worker, self._host.sandboxes[effect.run]
        call = Call(
            worker, sandbox, lambda sight: self._tell(worker.core.on_looked, effect.run, sight, worker.now())
        )
        patient_until = self._world.now + effect.patience

        def look():
            if sandbox.is_being_written and self._world.now < patient_until:
                self._world.after(GAP_POLL_SECONDS, look)
            else:
                call.finish(self._sight(sandbox))

        self._world.after(self._host.disk_seconds(), look)

    def copy(self, effect):
        worker, sandbox = self._worker, self._host.sandboxes[effect.run]
        call = Call(
            worker, sandbox, lambda why: self._tell(worker.core.on_copied, effect.run, why, worker.now())
        )

        def copy():
            if call.is_open:
                source = sandbox.snapshots[effect.number - 1] if effect.unchanged else sandbox.dump
                is_same = sandbox.dump.stamp == effect.sight.files[DUMP]
                if is_same:
                    sandbox.snapshots[effect.number] = source
                call.finish(None if is_same else "the dump changed.")

        self._world.delicate(self._host, sandbox.part.job)
        self._world.after(self._host.disk_seconds() + COPY_SECONDS_MAX * self._world.rng.random(), copy)

    def send_checkpoint(self, effect):
        worker = self._worker

        def on_sent(result):
            failure = Failed(result) if _lasting(result) else None if result == DONE else Interrupted(result)
            self._tell(worker.core.on_checkpoint_sent, effect.run, failure, worker.now())

        Transfer(worker, self._host.sandboxes[effect.run], on_sent, Cargo.CHECKPOINT, True, effect.number)

    def discard_snapshot(self, effect):
        del self._host.sandboxes[effect.run].snapshots[effect.number]

    def probe(self, effect):
        worker = self._worker
        if sickness := self._host.mounts.sickness(effect.path):
            sickness.wait(worker, self.probe, effect)
        else:
            worker.after(self._world.moment(), self._on_probed, effect.below)

    def _on_probed(self, below):
        self._tell(self._worker.core.on_probed, below, True, self._worker.now())

    def abandon(self, effect):
        sandbox = self._host.sandboxes.get(effect.run)
        for call in list(sandbox.calls) if sandbox else ():
            self._world.note(self._host.name, "call abandoned")
            call.finish(INTERRUPTED)


def _lasting(result):
    return result if isinstance(result, Hold) else None
