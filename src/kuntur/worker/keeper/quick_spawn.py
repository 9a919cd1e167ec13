"""`posix_spawn`, with the change of directory that Python's own lacks, and without the interpreter lock.

It costs a third of what forking Python does, but cannot change accounts or say which step failed.
"""

import ctypes
import os

from kuntur.protocol.keeper import Program

POSIX_SPAWN_SETSID = 0x80
OPEN_TO_READ = os.O_RDONLY | os.O_NOCTTY
# Larger than any C library's posix_spawnattr_t and posix_spawn_file_actions_t.
_Opaque = ctypes.c_uint64 * 64

_libc = ctypes.CDLL(None)
_attributes = _Opaque()
_IS_AVAILABLE = (
    hasattr(_libc, "posix_spawn_file_actions_addchdir_np")
    and _libc.posix_spawnattr_init(_attributes) == 0
    and _libc.posix_spawnattr_setflags(_attributes, ctypes.c_short(POSIX_SPAWN_SETSID)) == 0
)


def open_to_write(program: Program) -> int:
    return os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | (0 if program.append else os.O_TRUNC)


def quick_spawn(program: Program, private: int) -> int | None:
    """The pid, or None if the program did not start. Blocks while the child's file systems do."""
    environment = [b"%s=%s" % pair for pair in program.environment.items()]
    words = [
        *program.arguments,
        *environment,
        program.directory,
        program.stdin,
        program.stdout,
        program.stderr,
    ]
    if not _IS_AVAILABLE or program.account or b"\0" in b"".join(words):
        return None
    actions, pid = _Opaque(), ctypes.c_int()
    if _libc.posix_spawn_file_actions_init(actions):
        return None
    add_open = _libc.posix_spawn_file_actions_addopen
    failed = (
        _libc.posix_spawn_file_actions_addclose(actions, private)
        or _libc.posix_spawn_file_actions_addchdir_np(actions, program.directory)
        or add_open(actions, 0, program.stdin, OPEN_TO_READ, 0)
        or add_open(actions, 1, program.stdout, open_to_write(program), 0o666)
        or (
            _libc.posix_spawn_file_actions_adddup2(actions, 1, 2)
            if program.stderr == program.stdout
            else add_open(actions, 2, program.stderr, open_to_write(program), 0o666)
        )
        or _libc.posix_spawn(
            ctypes.byref(pid),
            program.path,
            actions,
            _attributes,
            _vector(program.arguments),
            _vector(environment),
        )
    )
    _libc.posix_spawn_file_actions_destroy(actions)
    return None if failed else pid.value


def _vector(words: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(words) + 1))(*words)
