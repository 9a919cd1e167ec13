"""What the scheduler and the worker share as long-running processes."""

import asyncio
import gc
import logging
import os
from collections.abc import Coroutine
from typing import Any

from kuntur.errors import KunturError
from kuntur.system import locks
from kuntur.system.home import Home

try:
    from uvloop import run as run_loop
except ModuleNotFoundError:  # There is none for Windows.
    from asyncio import run as run_loop  # type: ignore[assignment]

EXIT_CRASHED = 70


def claim(home: Home, role: str) -> None:
    if not locks.acquire(home.lock(role)):
        raise KunturError(
            f"A {role} is already running in {home.path} (process {locks.holder(home.lock(role))}). "
            "Stop it, or set KUNTUR_HOME to another folder."
        )


def run(main: Coroutine[None, None, None]) -> None:
    async def guarded() -> None:
        asyncio.get_running_loop().set_exception_handler(_on_unhandled)
        await main

    run_loop(guarded())


def calm_collector() -> None:
    """Call it once started up. What exists by then stays, and need never be scanned again."""
    gc.freeze()
    gc.set_threshold(20_000, 10, 100)


def _on_unhandled(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    error = context.get("exception")
    if error is None or isinstance(error, OSError):
        logging.warning("%s: %s", context["message"], error)
    else:
        crash(error)


def crash(error: BaseException) -> None:
    """After a bug our memory cannot be trusted, whereas a restart from the disk loses nothing."""
    logging.critical("Stopping because of a bug in Kuntur. Please report it.", exc_info=error)
    os._exit(EXIT_CRASHED)


async def until_one_ends(*duties: Coroutine[None, None, None]) -> None:
    tasks = [asyncio.create_task(duty) for duty in duties]
    try:
        for ended in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            ended.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
