"""A real worker, with its keeper and porters, under a scheduler that the test plays."""

import asyncio
import shutil
import tempfile
from pathlib import Path

import pytest
from aiohttp import web
from msgspec import msgpack

from kuntur.classad.engine import quote
from kuntur.protocol import link
from kuntur.protocol.resources import Resources
from tests.support.network import Daemon
from tests.support.pools import DEADLINE, script, write

pytestmark = pytest.mark.lab


class Scheduler:
    def __init__(self):
        self.heard = []
        self.serial = self.stamp = 0

    async def take_call(self, request):
        self.link = socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for message in socket:
            for report in msgpack.decode(message.data, type=link.Reports).items:
                if isinstance(renew := getattr(report, "renew", report), link.Renew):
                    self.stamp = renew.stamp
                    await self.order(link.Renewed(renew.stamp, list(range(10)), "node"))
                self.heard.append(report)
        return socket

    async def order(self, order):
        self.serial += 1
        await self.link.send_bytes(msgpack.encode(link.Orders(self.serial, [order])))

    async def start(self, run, body, **options):
        program = script(f"job{run}", body).absolute()
        ad = {"ClusterId": "1", "ProcId": "0", "Iwd": quote(str(Path.cwd())), "Cmd": quote(str(program))}
        size = Resources(1, 128, 1024, (("widgets", 1),))
        await self.order(link.Start(run, "user", run, size, ad, None, 600, self.stamp, **options))

    async def hear(self, kind, **fields):
        def matches(report):
            return isinstance(report, kind) and all(getattr(report, key) == fields[key] for key in fields)

        return await eventually(lambda: next(filter(matches, self.heard), None))


async def eventually(probe):
    async with asyncio.timeout(DEADLINE):
        while not (found := probe()):
            await asyncio.sleep(0.02)
    return found


async def play(home):
    scheduler, app = Scheduler(), web.Application()
    app.router.add_get("/v1/link", scheduler.take_call)
    await (runner := web.AppRunner(app, shutdown_timeout=0)).setup()
    write(home / "config", "MACHINE_RESOURCE_Widgets = w1 w2\nSTARTD_ATTRS = Colour\nColour = 1")
    await web.UnixSite(runner, str(home / "socket")).start()
    worker = Daemon(home, "worker", "local")
    try:
        await scheduler.hear(link.Hello)
        await scheduler.start(1, "until [ -e go ]; do sleep 0.1; done")
        await scheduler.hear(link.Running, run=1)
        await reconfigure(scheduler, worker)
        await exceed_limits(scheduler)
        write("go")
        assert (await scheduler.hear(link.Ended, run=1)).cause is link.Cause.EXITED

        shutil.rmtree(home / "execute")
        write(home / "execute")
        await scheduler.start(6, "true")
        ended = await scheduler.hear(link.Ended, run=6)
        assert ended.cause is link.Cause.MACHINE_FAULT and "Cannot make the sandbox" in ended.hold.reason
        assert "Traceback" not in worker.said()
    finally:
        worker.kill()
        await runner.cleanup()


async def reconfigure(scheduler, worker):
    config = worker.home / "config"
    good = config.read_text()
    write(config, "SUSPEND = )")
    await scheduler.order(link.Reconfigure())
    await eventually(lambda: "Keeping the old configuration" in worker.said())
    write(config, f"{good}\nColour = 2\nNUM_CPUS = 7")
    await scheduler.order(link.Reconfigure())
    hello = await eventually(
        lambda: next((each for each in scheduler.heard if getattr(each, "ad", {}).get("Colour") == "2"), None)
    )
    assert (hello.capacity.cpus, hello.renew.runs) == (7, [1])

    body = "cat $_CONDOR_MACHINE_AD > ad; echo $_CONDOR_AssignedWidgets > ids"
    await scheduler.start(2, body, assigned={"Widgets": "w2"})
    await scheduler.hear(link.Ended, run=2)
    ad = Path("ad").read_text().lower().splitlines()
    assert {"colour = 2", "widgets = 1"} <= set(ad) and Path("ids").read_text() == "w2\n"
    assert [line for line in ad if line.startswith("assignedwidgets")] == ['assignedwidgets = "w2"']


async def exceed_limits(scheduler):
    fill = "head -c 3000000 /dev/zero >"
    await scheduler.start(3, f"{fill} $TMPDIR/big", disk_limit_kib=1024)
    await scheduler.start(4, f"mkdir $TMPDIR/d; {fill} $TMPDIR/d/big", disk_limit_kib=1024)
    await scheduler.start(5, f"{fill} $TMPDIR/big; sleep 600", disk_limit_kib=1024)
    for run in (3, 4, 5):
        ended = await scheduler.hear(link.Ended, run=run)
        assert ended.cause is link.Cause.OVER_LIMIT and "limit of 1 MB" in ended.hold.reason


def test_reconfiguration_limits_and_a_machine_at_fault(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tempfile.TemporaryDirectory(prefix="kuntur-test-") as folder:
        (home := Path(folder, "home")).mkdir(0o700)
        asyncio.run(play(home))
