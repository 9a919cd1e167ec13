"""Single key presses from the terminal, unseen and with no wait for Enter."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

if sys.platform == "win32":
    import msvcrt

    @contextmanager
    def listening() -> Iterator[None]:
        yield

    def key_within(seconds: float) -> str:
        time.sleep(seconds)
        return msvcrt.getwch() if msvcrt.kbhit() else ""

    def on_suspension(handler: Callable[[], None]) -> None:
        pass

    def suspend() -> None:
        pass

else:
    import select
    import termios
    import tty

    def _is_ours() -> bool:
        """A process in the background would be stopped for touching the terminal."""
        with suppress(OSError):
            return os.tcgetpgrp(0) == os.getpgrp()
        return False

    @contextmanager
    def listening() -> Iterator[None]:
        if not _is_ours():
            yield
            return
        before = termios.tcgetattr(0)
        try:
            tty.setcbreak(0)
            yield
        finally:
            with suppress(termios.error):  # The terminal may have hung up.
                termios.tcsetattr(0, termios.TCSAFLUSH, before)

    def key_within(seconds: float) -> str:
        """Empty if none is pressed. Call it while `listening`."""
        if not _is_ours():
            time.sleep(seconds)
        elif select.select([0], [], [], seconds)[0]:
            return os.read(0, 64).decode(errors="replace")
        return ""

    def on_suspension(handler: Callable[[], None]) -> None:
        """Ctrl-Z then calls `handler`, so that the terminal can be put back before `suspend`."""
        signal.signal(signal.SIGTSTP, lambda *_: handler())

    def suspend() -> None:
        signal.raise_signal(signal.SIGSTOP)
