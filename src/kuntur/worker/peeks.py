"""Answers the scheduler's questions about running jobs' files and our own logs."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress

from kuntur.core.files import is_inside
from kuntur.protocol.link import SILENCE_SECONDS
from kuntur.protocol.peek import Answer, Piece, Question, Read
from kuntur.system import native
from kuntur.system.home import Home
from kuntur.system.peek import read_piece
from kuntur.worker.sandboxes import Sandbox, Sandboxes

# For each run. A read that hangs keeps one of its porter's threads.
PEEKS_MAX = 32


class Peeks:
    def __init__(self, home: Home, sandboxes: Sandboxes) -> None:
        self._home = home
        self._sandboxes = sandboxes

    async def answer(self, question: Question, send: Callable[[Answer], None]) -> None:
        if question.run is None:
            piece = read_piece(self._home.join("log", os.path.basename(question.file)), question.window)
        else:
            piece = await self._read_for_job(question.run, question)
        send(Answer(question.call, piece))

    async def _read_for_job(self, run: int, question: Question) -> Piece:
        """A porter reads it, so a link that the job has planted leads only where the job could go."""
        sandbox = self._sandboxes.by_run.get(run)
        if sandbox is None or (program := sandbox.program) is None:
            return Piece(error="its worker no longer has it")
        name = native.with_slashes(question.file.removeprefix("./").encode())
        path = {"out": program.stdout, "err": program.stderr}.get(question.file)
        if path == os.devnull.encode():
            return Piece(error="the submit file does not keep it")
        if path is None and not is_inside(name):
            return Piece(error="it is not below the job's directory")
        call = Read(path or native.below(program.directory, name), question.window)
        if sandbox.peeks < PEEKS_MAX:
            with suppress(TimeoutError):
                return await asyncio.wait_for(asyncio.shield(self._read(sandbox, call)), SILENCE_SECONDS / 2)
        return Piece(error="its file system does not answer")

    async def _read(self, sandbox: Sandbox, call: Read) -> Piece:
        sandbox.peeks += 1
        answer = await self._sandboxes.ask_porter(sandbox.place.account, call)
        sandbox.peeks -= 1
        return answer if isinstance(answer, Piece) else Piece(error="reading it was interrupted")
