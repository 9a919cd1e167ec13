"""A program on a real pseudo-terminal, and the screen as an emulator draws it."""

import fcntl
import os
import select
import struct
import subprocess
import termios
from contextlib import suppress

import pyte

from tests.support.pools import until


class Terminal:
    """`written` has every byte that the program has sent so far."""

    def __init__(self, argv, columns=100, lines=24, env=None):
        self._ours, self._theirs = os.openpty()
        self.screen = pyte.Screen(columns, lines)
        self._stream = pyte.ByteStream(self.screen)
        self.written = b""
        self.resize(columns, lines)
        inherited = {
            name: text for name, text in os.environ.items() if name not in ("COLUMNS", "LINES", "NO_COLOR")
        }
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, argv)],
            stdin=self._theirs,
            stdout=self._theirs,
            stderr=self._theirs,
            env={**inherited, "TERM": "xterm", "LC_ALL": "C.UTF-8", **(env or {})},
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        os.close(self._theirs)

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def type(self, text):
        os.write(self._ours, text.encode())

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._theirs)[3] & termios.ECHO)

    def text(self):
        with suppress(OSError):
            while select.select([self._ours], [], [], 0)[0]:
                self.written += (data := os.read(self._ours, 1 << 16))
                self._stream.feed(data)
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def wait_for(self, wanted):
        """Returns the screen once it has this text, or once this function is true of it."""

        def look():
            text = self.text()
            return (wanted(text) if callable(wanted) else wanted in text) and text

        try:
            return until(look, repr(wanted))
        except AssertionError as error:
            raise AssertionError(f"{error}, on this screen:\n{self.text()}") from None

    def exit_status(self):
        until(lambda: (self.text(), self.process.poll())[1] is not None, "the program to end")
        self.text()
        return self.process.returncode
