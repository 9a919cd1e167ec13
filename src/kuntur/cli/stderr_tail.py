"""The last words of a job, from its stderr file."""

import os
import shlex

LINE_LENGTH_MAX = 200
_TAIL_BYTES = 4096


def stderr_lines(path: str, most: int = 1) -> list[str]:
    if path == os.devnull:
        return ["stderr was not kept: add `error = FILE` to the submit file"]
    name = "stderr: " + shlex.quote(path.removeprefix(os.path.join(os.getcwd(), "")))
    # Opening anything but a plain file could block.
    if not os.path.isfile(path):
        return [f"{name} (not written)"]
    try:
        with open(path, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            lines = file.read(_TAIL_BYTES).decode(errors="replace").strip().splitlines()
    except OSError as error:
        return [f"{name} ({error.strerror})"]
    return (
        [name, *(f"| {line.strip()[:LINE_LENGTH_MAX]}" for line in lines[-most:])]
        if lines
        else [f"{name} (empty)"]
    )
