"""Runs a worker until it is told to leave."""

import asyncio
import logging
import os
import signal

from kuntur.core.worker import Stage
from kuntur.errors import KunturError
from kuntur.protocol import link as wire
from kuntur.protocol.transfer import Endpoint
from kuntur.settings import Settings
from kuntur.system import daemon
from kuntur.system.home import Home
from kuntur.worker import advert
from kuntur.worker.agent import Agent
from kuntur.worker.custody import sweep
from kuntur.worker.identity import begin_life
from kuntur.worker.keeper.processes import boot_time
from kuntur.worker.peeks import Peeks
from kuntur.worker.run_log import RunLog
from kuntur.worker.sandboxes import Sandboxes
from kuntur.worker.shipping import Shipping
from kuntur.worker.tenants import Tenants
from kuntur.worker.uplink import Uplink

LEAVE_POLL_SECONDS = 0.02
# How long a worker that is leaving waits for a scheduler that is not there, or for results to be taken.
FAREWELL_SECONDS = 2.0

log = logging.getLogger(__name__)


async def serve(
    home: Home, settings: Settings, name: str, endpoint: Endpoint, credential: str | None
) -> None:
    """The caller holds the worker's lock."""
    lineage = begin_life(home.folder("worker"))
    await sweep(lineage.key)
    execute = _execute_folder(home, settings, lineage.key)
    sandboxes = Sandboxes(execute, home.folder("worker", "results"))
    results = sandboxes.recall(trusted=lineage.same_boot)
    detected = advert.detect(execute)
    size, ad = advert.capacity(settings, detected), advert.machine_ad(settings, detected)
    hello = wire.Hello(lineage.life, 0, name, size, ad, lineage.predecessors, wire.Renew(0, []))
    tenants = Tenants(settings, lineage.key, [execute] if settings.execute else [home.path, execute])
    run_log = RunLog(home.log("runs"), settings.log_bytes)
    shipping = Shipping(endpoint, sandboxes, execute, settings)
    agent = Agent(hello, lineage.key, settings, shipping, sandboxes, results, tenants, run_log)
    for leftover in sandboxes.leftovers():
        agent.in_background(sandboxes.remove_leftover(leftover))
    log.info(
        "Offering %d CPUs, %d MB of memory and %d MB in %s.", size.cpus, size.memory, size.disk >> 10, execute
    )
    daemon.calm_collector()
    await daemon.until_one_ends(
        agent.custody.run(),
        agent.keep_time(),
        agent.measure_disks(),
        Uplink(agent, endpoint, credential, tenants.obstacle(), Peeks(home, sandboxes)).run(),
        _leave_on_signal(agent),
    )


def _execute_folder(home: Home, settings: Settings, key: int) -> str:
    """Below a configured EXECUTE, which other workers and programs may use too, we keep to our own folder."""
    if settings.execute is None:
        return home.folder("execute")
    path = os.path.join(settings.execute, f"kuntur-{key:08x}")
    try:
        os.makedirs(path, 0o700, exist_ok=True)
    except OSError as error:
        raise KunturError(
            f"Cannot make {path}: {error.strerror}. Set EXECUTE to a writable folder."
        ) from None
    if os.lstat(path).st_uid != os.geteuid():
        raise KunturError(f"{path} belongs to somebody else. Remove it, or set EXECUTE to another folder.")
    return path


async def _leave_on_signal(agent: Agent) -> None:
    """The first signal vacates the jobs in order. A second one kills them."""
    signals: list[int] = []
    signalled = asyncio.Event()

    def on_signal(number: int) -> None:
        gently = not signals and number != signal.SIGQUIT
        signals.append(number)
        log.info(
            "Leaving: %s.", "vacating the jobs (signal again to kill them)" if gently else "killing the jobs"
        )
        agent.core.on_leave(gently, boot_time())
        agent.act_soon()
        signalled.set()

    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, *([] if under_nohup else [signal.SIGHUP])):
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
    await signalled.wait()
    give_up_at = boot_time() + FAREWELL_SECONDS
    while agent.core.runs and boot_time() < give_up_at:
        runs = agent.core.runs.values()
        delivering = len(signals) == 1 and agent.core.welcomed and any(run.busy for run in runs)
        if delivering or any(run.stage is Stage.LAUNCHED for run in runs):
            give_up_at = boot_time() + FAREWELL_SECONDS
        await asyncio.sleep(LEAVE_POLL_SECONDS)
