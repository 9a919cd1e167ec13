"""`kuntur server` and `kuntur worker`, which run in the foreground."""

import logging
import os
import re
import socket

from msgspec.structs import replace

from kuntur.cli.flags import Arguments, Flag, Syntax
from kuntur.cli.pool.personal import CONFIG, CPUS
from kuntur.errors import KunturError
from kuntur.protocol.transfer import Endpoint
from kuntur.settings import Settings, load_settings
from kuntur.system import daemon
from kuntur.system.home import Home
from kuntur.system.logs import start_logging

QUIET = Flag("quiet", "", "Write only to the log in KUNTUR_HOME/log, and not to stderr too")
SERVER = Syntax(
    "server",
    "",
    "Runs a scheduler and its courier in the foreground, with no worker.",
    [CONFIG, QUIET],
    ["kuntur server"],
)
WORKER = Syntax(
    "worker",
    "JOIN",
    "Runs a worker in the foreground. JOIN is `local` for the scheduler in the same KUNTUR_HOME.",
    [Flag("name", "NAME", "The machine's name in the pool (default: its host name)"), CPUS, CONFIG, QUIET],
    ["kuntur worker local --cpus 4"],
)


def _begin(role: str, arguments: Arguments) -> tuple[Home, Settings]:
    home = Home.from_environment()
    settings = load_settings(home, arguments.value("config"))
    daemon.claim(home, role)
    start_logging(home.log(role), settings.log_bytes, echo=not arguments.has("quiet"))
    for warning in settings.warnings:
        logging.warning("WARNING: %s", warning)
    os.chdir("/")
    return home, settings


def server(argv: list[str]) -> int:
    arguments = SERVER.parse(argv)
    from kuntur.scheduler.main import serve

    daemon.run(serve(*_begin("scheduler", arguments)))
    return 0


def worker(argv: list[str]) -> int:
    arguments = WORKER.parse(argv)
    if arguments.operands != ["local"]:
        raise WORKER.error("Say which pool to join.")
    name = arguments.value("name") or re.sub(r"[^\w.-]", "-", socket.gethostname())
    if not re.fullmatch(r"[\w.-]{1,100}", name):
        raise KunturError(f"{name!r} cannot name a machine. Use up to 100 letters, digits, dots and dashes.")
    cpus = arguments.integer("cpus", least=1, most=1 << 20)
    from kuntur.worker.main import serve

    home, settings = _begin("worker", arguments)
    endpoint = Endpoint(path=os.fsencode(home.socket))
    daemon.run(serve(home, replace(settings, cpus=cpus or settings.cpus), name, endpoint, None))
    return 0
