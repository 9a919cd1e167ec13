"""`kuntur drain` and `fetchlog`."""

import re
import sys
from collections.abc import Iterable, Iterator

from kuntur.cli import selecting
from kuntur.cli.flags import Flag, Syntax
from kuntur.cli.terminal import advise, count_of
from kuntur.client import admin
from kuntur.client.pool import Pool
from kuntur.protocol.api import Drain

# HTCondor's name for a daemon: whether it is on a worker, and the log of what does its job here.
LOGS = {
    "STARTD": (True, "worker.log"),
    "STARTER": (True, "runs.log"),
    "SCHEDD": (False, "scheduler.log"),
    "COLLECTOR": (False, "scheduler.log"),
    "NEGOTIATOR": (False, "scheduler.log"),
    "SHADOW": (False, "courier.log"),
    "MASTER": (True, "worker.log"),
}

DRAIN = Syntax(
    "drain",
    "MACHINE",
    "Vacates a machine's jobs, which start again elsewhere, and gives it no more until -cancel.",
    [
        Flag("g[raceful] q[uick]", "", "Jobs get their kill signal and their vacate time (the default)"),
        Flag("f[ast]", "", "Kill the jobs at once"),
        Flag("ca[ncel]", "", "Let the machine take jobs again"),
        selecting.POOL,
    ],
    ["kuntur drain node7", "kuntur drain -cancel node7"],
    unsupported="res[ume-on-completion] restart[-on-completion] ex[it-on-completion] req[uest-id] rea[son] "
    "ch[eck] s[tart] d[ebug] v[ersion]",
)
FETCHLOG = Syntax(
    "fetchlog",
    "MACHINE LOG",
    f"Prints a log of another machine, for administrators. LOG is one of {', '.join(LOGS)}.\n"
    "STARTER.slot1_2 keeps to one slot, and .old at the end names the log before the last rotation.",
    [selecting.POOL],
    [
        "kuntur fetchlog node7 STARTD",
        "kuntur fetchlog node7 STARTER.slot1",
        "kuntur fetchlog head SCHEDD.old",
    ],
    unsupported="m[aster] startd schedd collector negotiator kbdd d[ebug] v[ersion]",
)


def drain(argv: list[str]) -> int:
    arguments = DRAIN.parse(argv)
    if len(arguments.operands) != 1:
        raise DRAIN.error("Name one machine.")
    cancel = arguments.has("cancel")
    request = Drain(arguments.operands[0], cancel, gently=arguments.last("graceful", "fast") != "fast")
    done = selecting.chosen_pool(arguments).drain(request)
    print(f"Sent request to {'cancel draining on' if cancel else 'drain'} {done.machine}")
    if not cancel:
        advise(f"Vacating {count_of(done.jobs, 'job')}. To undo: kuntur drain -cancel {done.machine}")
    return 0


def fetchlog(argv: list[str]) -> int:
    arguments = FETCHLOG.parse(argv)
    if len(arguments.operands) != 2:
        raise FETCHLOG.error("Name a machine and a log.")
    machine, wanted = arguments.operands
    match = re.fullmatch(r"(\w+)(?:\.SLOT1(_[0-9]+)?)?(\.OLD)?", wanted.upper())
    if match is None or match[1] not in LOGS or (".SLOT" in match[0] and match[1] != "STARTER"):
        raise FETCHLOG.error(f"There is no log {wanted!r}. Give one of {', '.join(LOGS)}.")
    pool = selecting.chosen_pool(arguments)
    on_worker, log = LOGS[match[1]]
    if not on_worker:
        _expect_scheduler(pool, machine)
    pieces = admin.read_log(pool, machine if on_worker else None, log + (".1" if match[3] else ""))
    sys.stdout.buffer.writelines(_lines_of_slot(pieces, f"slot1{match[2]}".encode()) if match[2] else pieces)
    return 0


def _expect_scheduler(pool: Pool, machine: str) -> None:
    """The pool has one scheduler, so any of its machines will do as a name for it."""
    if not any(
        machine.lower() == ad["Machine"].strip('"').lower() for ad in pool.machines("PartitionableSlot")
    ):
        pool.connection.expect(machine, pool.info())


def _lines_of_slot(pieces: Iterable[bytes], slot: bytes) -> Iterator[bytes]:
    for line in b"".join(pieces).splitlines(keepends=True):
        if line.split(b" ")[2:3] == [slot]:
            yield line
