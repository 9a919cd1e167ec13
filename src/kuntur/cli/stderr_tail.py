"""The last words of a job, from its stderr file."""

import os
import shlex
from contextlib import closing

from kuntur.client.lookout import Lookout
from kuntur.language.host import Host, Unanswered
from kuntur.system import native

LINE_LENGTH_MAX = 200
_TAIL_BYTES = 4096


def stderr_lines(path: str, most: int = 1) -> list[str]:
    if path == "/dev/null":
        return ["stderr was not kept: add `error = FILE` to the submit file"]
    path = os.fsdecode(native.from_wire(os.fsencode(path)))
    name = "stderr: " + shlex.quote(path.removeprefix(os.path.join(os.getcwd(), "")))
    try:
        with closing(Lookout(Host(cwd="/"))) as lookout:
            tail = lookout.tail(os.path.abspath(path), _TAIL_BYTES)
    except Unanswered:
        tail = "its file system does not answer"
    if isinstance(tail, str):
        return [f"{name} ({tail})"]
    lines = tail.decode(errors="replace").strip().splitlines()
    return (
        [name, *(f"| {line.strip()[:LINE_LENGTH_MAX]}" for line in lines[-most:])]
        if lines
        else [f"{name} (empty)"]
    )
