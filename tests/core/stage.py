"""A bench on which time passes, and whose workers and courier can say anything."""

from msgspec.structs import replace

from kuntur.classad.engine import TextScope, evaluate_attribute
from kuntur.core import scheduler
from kuntur.core.clock import Now
from kuntur.core.state import Send
from kuntur.protocol import link
from kuntur.protocol.courier import Manifest, Published, Staged
from kuntur.protocol.joblog import Exit
from tests.core.bench import Bench, ids

LOGGED = {"UserLog": '"/data/job.log"'}


class Stage(Bench):
    def configure(self, **settings):
        self.settings = replace(self.settings, **settings)
        scheduler.reconfigure(self.state, self.settings)
        self.settle()

    def settle(self):
        for _ in range(10_000):
            self.drain()
            if scheduler.next_timer(self.state) > self.now.steady:
                return
        raise AssertionError("the core never comes to rest")

    def wait(self, seconds, stalls=(), step=1):
        """Every worker renews meanwhile."""
        for _ in range(0, seconds, step):
            self.now = Now(self.now.wall + step, self.now.steady + step)
            for machine in list(self.state.machines.values()):
                self.tell(machine, link.Renew(0.0, list(machine.runs), stalls=list(stalls)))
            self.settle()

    def tell(self, machine, report):
        self._report(machine.link, report)

    def hear(self, event):
        scheduler.handle(self.state, event, self.now)
        self.settle()

    def execute(self, run, resident_kib=0, **details):
        execution = link.Execution("/scratch", 0.0, link.Usage(resident_kib=resident_kib))
        self.tell(self.state.machines[run.host.life], link.Running(run.id, execution, **details))

    def fail(self, run, cause, hold=None, resident_kib=0):
        execution = link.Execution("/scratch", 0.0, link.Usage(resident_kib=resident_kib))
        self.tell(self.state.machines[run.host.life], link.Ended(run.id, cause, 0.0, execution, None, hold))
        self.settle()

    def exit(self, run, code=0):
        execution = link.Execution("/scratch", 0.0, link.Usage())
        self.tell(
            self.state.machines[run.host.life],
            link.Ended(run.id, link.Cause.EXITED, 0, execution, Exit(code)),
        )
        self.settle()

    def deliver(self, run, missing=None, failure=None):
        self.hear(Staged(run.id, run.owner, Manifest([], 0, 0, missing)))
        self.hear(Published(run.id, failure))

    def values(self, job, *names):
        """For each job that `q` would list, the one attribute or a tuple of them."""
        ads = [TextScope(ad) for ad in self.ads(ids(job))]
        rows = [tuple(evaluate_attribute(name.lower(), ad) for name in names) for ad in ads]
        return [row[0] for row in rows] if len(names) == 1 else rows

    def ads(self, selection, projection=None, limit=1 << 30):
        latent = [span for span in self.state.queue._spans.values() if span.latent]
        return [
            ad
            for ad in super().ads(selection, projection, limit)
            if not any(
                span.cluster == int(ad["ClusterId"]) and span.start <= int(ad["ProcId"]) < span.stop
                for span in latent
            )
        ]

    def history(self):
        return self.store.history(self.store.history_serials())

    def sent(self, kind):
        """The effects and the orders to workers of this kind since the last call, which forgets all."""
        effects, self.effects = self.effects, []
        orders = [order for effect in effects if isinstance(effect, Send) for order in effect.orders.items]
        return [item for item in (*effects, *orders) if isinstance(item, kind)]

    def story(self):
        return [type(event).__name__.removeprefix("Job") for event in self.events]
