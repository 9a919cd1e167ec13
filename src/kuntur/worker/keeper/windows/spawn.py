"""Creates a job's first process, suspended, so that it runs nothing before it is in its Job Object."""

import errno
import os
import subprocess
from contextlib import ExitStack

from kuntur.protocol.keeper import Program
from kuntur.protocol.link import Hold, HoldCode
from kuntur.system import native

_CREATE_SUSPENDED = 4
# No handles, memory, resources or room in the paging file.
_SHORTAGES = (4, 8, 14, 1450, 1455)
_NOT_A_PROGRAM = (11, 191, 193, 216)
_DIRECTORY_LENGTH_MAX = 258


class NotStarted(Exception):
    def __init__(self, hold: Hold, machine_at_fault: bool) -> None:
        self.hold = hold
        self.machine_at_fault = machine_at_fault


def spawn(program: Program) -> "subprocess.Popen[bytes]":
    """Blocks while the program's file systems do. Raises NotStarted."""
    application, line = map(os.fsdecode, program.arguments)
    code, what, path = HoldCode.WORKING_DIRECTORY, "Cannot enter the working directory {}", program.directory
    try:
        with ExitStack() as stack:
            if len(os.fsdecode(path)) > _DIRECTORY_LENGTH_MAX:
                raise OSError(errno.EINVAL, "its path is too long for Windows. Set EXECUTE to a shorter one")
            os.stat(path)
            code, what, path = (
                HoldCode.CANNOT_OPEN_INPUT,
                "Failed to open {} as standard input",
                program.stdin,
            )
            stdin = _open(stack, path, os.O_RDONLY)
            flags = os.O_WRONLY | os.O_CREAT | (0 if program.append else os.O_TRUNC)
            code, what, path = (
                HoldCode.CANNOT_OPEN_OUTPUT,
                "Failed to open {} as standard output",
                program.stdout,
            )
            stdout = _open(stack, path, flags)
            what, path = "Failed to open {} as standard error", program.stderr
            stderr = stdout if path == program.stdout else _open(stack, path, flags)
            code, what, path = HoldCode.CANNOT_START, "Failed to execute {}", program.path
            # This waits for a virus scanner, and keeps cmd.exe from making an exit code of a missing file.
            os.close(native.open_file(path, os.O_RDONLY))
            return subprocess.Popen(
                line,
                executable=application,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=os.fsdecode(program.directory),
                env={os.fsdecode(name): os.fsdecode(value) for name, value in program.environment.items()},
                creationflags=_CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW,
            )
    except (OSError, ValueError) as error:
        number, windows = getattr(error, "errno", None) or errno.EINVAL, getattr(error, "winerror", None)
        cause = (getattr(error, "strerror", None) or str(error)).rstrip(". \r\n").replace("%1", "the file")
        name = f"'{path.decode(errors='backslashreplace')[-1000:]}'"
        reason = f"{what.format(name)}: {cause}" + (f" (Windows error {windows})" if windows else "")
        if windows in _NOT_A_PROGRAM:
            reason += ". Windows runs .exe, .bat and .cmd files. Start a script from a .bat file"
        raise NotStarted(Hold(reason, code, number), windows in _SHORTAGES) from None


def _open(stack: ExitStack, path: bytes, flags: int) -> int:
    if path == os.devnull.encode():
        return subprocess.DEVNULL
    descriptor = native.open_file(native.below(path), flags)
    stack.callback(os.close, descriptor)
    if flags & os.O_WRONLY:
        os.lseek(descriptor, 0, os.SEEK_END)
    return descriptor
