"""Runs PRE, POST and HOLD scripts, each from a thread of its own, since even starting one can hang."""

import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, NamedTuple

from kuntur.core.dag.effects import RunScript

CANNOT_START = 127
LAST_WORDS_BYTES = 1000
# Whoever ends all our processes ends the script a moment before us, and that is no failure of its node.
SHARED_FATE_SECONDS = 1.0


class ScriptEnd(NamedTuple):
    """`value` is the exit status, or minus the signal. `last_words` are what a failed script said."""

    number: int
    value: int
    last_words: str


class Scripts:
    """`report` is called from other threads."""

    def __init__(self, environ: Mapping[str, str], report: Callable[[ScriptEnd], None]) -> None:
        self._environ = environ
        self._report = report
        self._lock = threading.Lock()
        self._debug_lock = threading.Lock()
        self._running: dict[int, subprocess.Popen[bytes] | None] = {}

    def start(self, order: RunScript) -> None:
        self._running[order.number] = None
        threading.Thread(target=self._see_through, args=(order,), daemon=True).start()

    def kill_all(self) -> None:
        with self._lock:
            for process in filter(None, self._running.values()):
                _kill(process)
            self._running.clear()

    def _see_through(self, order: RunScript) -> None:
        try:
            # A pipe would stay open for as long as anything that the script leaves running.
            with tempfile.TemporaryFile() as output:
                value = self._run(order, output)
                words = self._keep(order, value, output)
        except (OSError, ValueError) as error:
            value, words = CANNOT_START, f"Cannot run {order.argv[0]}: {getattr(error, 'strerror', error)}"
        if value in (-signal.SIGKILL, -signal.SIGTERM):
            time.sleep(SHARED_FATE_SECONDS)
        self._report(ScriptEnd(order.number, value, words))

    def _run(self, order: RunScript, output: IO[bytes]) -> int:
        stream = order.node.scripts[order.kind].debug_stream or "STDERR"
        directory = os.path.abspath(order.node.directory)
        try:
            process = subprocess.Popen(
                [os.path.join(directory, order.argv[0]), *order.argv[1:]],
                cwd=directory,
                env=self._environ,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL if stream == "STDERR" else output,
                stderr=subprocess.DEVNULL if stream == "STDOUT" else output,
                process_group=0,
            )
            with self._lock:
                if order.number in self._running:
                    self._running[order.number] = process
                else:
                    _kill(process)
            return process.wait()
        finally:
            with self._lock:
                self._running.pop(order.number, None)

    def _keep(self, order: RunScript, value: int, output: IO[bytes]) -> str:
        """Adds the output to the script's DEBUG file, and returns its end if the script has failed."""
        output.seek(max(0, output.seek(0, os.SEEK_END) - LAST_WORDS_BYTES))
        words = output.read(LAST_WORDS_BYTES).decode(errors="replace").strip() if value else ""
        if name := order.node.scripts[order.kind].debug_file:
            banner = (
                f"*** Node={order.node.name} Type={order.kind} Status={value} Completion={int(time.time())}"
            )
            output.seek(0)
            try:
                with self._debug_lock, open(os.path.join(order.node.directory, name), "ab") as file:
                    file.write(os.fsencode(f"{banner} Cmd='{' '.join(order.argv)}'\n"))
                    shutil.copyfileobj(output, file)
            except OSError as error:
                return f"{words}\nCannot write {name}: {error.strerror}".strip()
        return words


def _kill(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
