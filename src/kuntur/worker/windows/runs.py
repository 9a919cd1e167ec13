"""How a worker on Windows prepares runs, and ends them without its keeper."""

import os
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import cache

from kuntur.classad.engine import Scope
from kuntur.core.program import Place
from kuntur.core.windows.programs import for_windows
from kuntur.errors import KunturError
from kuntur.protocol.keeper import Account, Program
from kuntur.protocol.link import AccountKind, Start
from kuntur.settings import Settings
from kuntur.worker.keeper.tags import tag_for
from kuntur.worker.keeper.windows.job_objects import JobObject


class Tenants:
    puller = None

    def __init__(self, settings: Settings, worker_key: int, folders: list[str]) -> None:
        pass

    def obstacle(self) -> str:
        return "it runs on Windows, where all jobs have the worker's account. Join it to a single-user pool."

    def place_for(self, order: Start, path: bytes, others: Iterable[object]) -> Place:
        if order.account is not AccountKind.WORKER:
            raise KunturError("on Windows, jobs can run only under the worker's account")
        return Place(path, os.fsencode(os.environ.get("USERPROFILE", path)), None)


def adapt(program: Program, job: Scope) -> Program:
    return for_windows(program, job, os.environ)


@cache
def _household() -> JobObject:
    """Holds the keeper and all below it. We have its only handle, so they die with us, however we do."""
    return JobObject.create()


def adopt_keeper(pid: int) -> None:
    _household().admit(pid)


def kill_runs(worker_key: int, runs: set[int] | None = None) -> list[int]:
    if runs is None:
        return _household().kill()
    found = []
    for run in runs:
        with suppress(FileNotFoundError), closing(JobObject.open(tag_for(worker_key, run))) as tree:
            found += tree.kill()
    return found


def are_doomed(killed: list[int]) -> bool:
    """A process that has been terminated can wait for a driver, but never runs its own code again."""
    return True


def is_nameless(account: Account | None) -> bool:
    return False


def remove_leftovers(worker_key: int) -> None:
    """A Job Object goes with its last process."""
