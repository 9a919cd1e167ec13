"""Ends child processes, each of which leads a process group."""

import asyncio
import os
import signal
from asyncio.subprocess import Process
from contextlib import suppress

GRACE_SECONDS = 5


async def stop(process: Process) -> None:
    """Asks first, because MPI's daemons put their ranks in groups of their own, and end those when asked."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), GRACE_SECONDS)


def shell_status(code: int) -> int:
    return 128 - code if code < 0 else code
