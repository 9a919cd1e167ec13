"""Finds a file that is open for writing, on Windows.

Windows tells only by refusing to open it, and the question would make the job's own `open` fail if the two
met. So it is asked only while the job is paused. The answer is about any process, and any mapping.
"""

import time
from typing import NamedTuple

from kuntur.protocol.porter import Look, Stamp
from kuntur.system import native

# A gap between two writes is looked for by pausing the job this often.
GLANCE_SECONDS = 0.25


class Writer(NamedTuple):
    file: bytes = b""
    process: bytes = b""

    def may_have_closed(self) -> bool:
        return True


class Writers:
    def __init__(self, call: Look) -> None:
        self._call = call

    def find(self, sandbox: bytes, files: dict[bytes, Stamp]) -> Writer | None:
        if not self._call.is_paused:
            time.sleep(min(self._call.patience, GLANCE_SECONDS))
            return None
        return next(
            (Writer(name) for name in files if native.is_open_for_writing(native.below(sandbox, name))), None
        )
