"""Turns a program that was planned as for Linux into one that Windows can start."""

from collections.abc import Mapping

from msgspec.structs import replace

from kuntur.classad.engine import Scope
from kuntur.core import files, values
from kuntur.core.windows import command_lines
from kuntur.core.windows.names import folded
from kuntur.errors import KunturError
from kuntur.protocol.keeper import Program
from kuntur.protocol.paths import to_posix, to_windows

# Without SystemRoot, for one, no program can open a socket.
INHERITED = frozenset(
    {
        *("ALLUSERSPROFILE", "APPDATA", "LOCALAPPDATA", "HOMEDRIVE", "HOMEPATH", "PUBLIC", "USERPROFILE"),
        *("COMMONPROGRAMFILES", "COMMONPROGRAMFILES(X86)", "COMMONPROGRAMW6432", "PROGRAMDATA"),
        *("PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432", "SYSTEMDRIVE", "SYSTEMROOT", "WINDIR"),
        *("COMSPEC", "PATH", "PATHEXT", "PSMODULEPATH", "COMPUTERNAME", "USERDOMAIN", "USERNAME", "OS"),
        *("NUMBER_OF_PROCESSORS", "PROCESSOR_ARCHITECTURE", "PROCESSOR_IDENTIFIER"),
    }
)
_OWN_PATHS = (b"_CONDOR_JOB_AD", b"_CONDOR_MACHINE_AD")


def for_windows(program: Program, job: Scope, machine: Mapping[str, str]) -> Program:
    """`machine` is the worker's environment, with names in upper case. Raises KunturError.

    The result has two `arguments`: the file that Windows is to load, and its command line.
    """
    path, directory = _located(program.path, job, "cmd"), _located(program.directory, job, "iwd")
    text = _text(path, "the program's name")
    words = [_text(word, "an argument") for word in program.arguments[1:]]
    old = "" if values.string(job, "arguments") else " ".join(words)
    variables: dict[str, str] = {}
    if command_lines.is_batch(text):
        application = rf"{machine['SYSTEMROOT']}\System32\cmd.exe"
        words = command_lines.split_for_batch(old) if old else words
        line, variables = command_lines.batch_line(application, text, words)
    else:
        application, line = text, command_lines.program_line(text, [] if old else words, old)
    ours = {name: program.environment[name].replace(b"/", b"\\") for name in _OWN_PATHS}
    given = program.environment | ours | {b"_CONDOR_JOB_IWD": directory}
    return replace(
        program,
        path=path,
        arguments=[application.encode(), line.encode()],
        environment=_environment(given, machine, variables),
        directory=directory,
        stdin=_located(program.stdin, job, "in"),
        stdout=_located(program.stdout, job, "out"),
        stderr=_located(program.stderr, job, "err"),
        spare_path=None,
    )


def _located(planned: bytes, job: Scope, key: str) -> bytes:
    """A file that stays where it is was planned below Iwd, unless its name began with a slash."""
    if planned == files.NULL:
        return b"nul"
    if not planned.startswith(b"/"):
        return planned.replace(b"/", b"\\")
    given = values.string(job, key)
    if (path := to_windows(values.raw(to_posix(given))) or to_windows(planned)) is None:
        raise KunturError(
            f"{given} is not transferred, and is no path on a Windows machine. "
            r"Have it transferred, or give it in full, as in C:\Tools\name"
        )
    _text(path, given)
    return path


def _environment(
    given: dict[bytes, bytes], machine: Mapping[str, str], variables: dict[str, str]
) -> dict[bytes, bytes]:
    """Names that differ only in case are one, and have the first spelling and the last value."""
    pairs = [
        *((name, value) for name, value in machine.items() if name in INHERITED),
        *((_text(name, "a variable"), _text(value, "a variable")) for name, value in given.items()),
        *variables.items(),
    ]
    spellings: dict[str, str] = {}
    return {spellings.setdefault(folded(name), name).encode(): values.raw(value) for name, value in pairs}


def _text(data: bytes, what: str) -> str:
    try:
        if b"\0" not in data:
            return data.decode()
    except UnicodeDecodeError:
        pass
    raise KunturError(f"{what} is not UTF-8 text, and Windows takes nothing else. Correct it")
