"""`kuntur chirp`, which a job runs to reach its own ad, log and files."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import BinaryIO, NamedTuple

from kuntur.classad import engine
from kuntur.cli.flags import Arguments, Flag, Syntax, suggestion
from kuntur.cli.terminal import write
from kuntur.client.chirp import JobLine
from kuntur.errors import KunturError
from kuntur.protocol.chirp import PIECE_BYTES, Chirp, FileCall

Call = Callable[[FileCall], bytes]


def _get(line: JobLine, name: str) -> None:
    write([line.ask(Chirp(line.ticket, "get", name)) or "UNDEFINED", "\n"])


def _set(line: JobLine, name: str, value: str) -> None:
    try:
        text = engine.parse_old(value).text
    except engine.ExpressionError as error:
        raise KunturError(
            f"The value of {name} is not a ClassAd expression: {error.cause}. Put text in double quotes."
        ) from None
    line.ask(Chirp(line.ticket, "set", name, text))


def _log(line: JobLine, message: str) -> None:
    line.ask(Chirp(line.ticket, "log", text=os.fsencode(message).decode(errors="backslashreplace")))


def _download(call: Call, path: bytes, offset: int, length: float, open_sink: Callable[[], BinaryIO]) -> None:
    """The local file is opened only once the remote one has answered."""
    data = call(FileCall("read", path, offset=offset, number=int(min(length, PIECE_BYTES))))
    with open_sink() as sink:
        while data:
            sink.write(data)
            offset, length = offset + len(data), length - len(data)
            data = call(FileCall("read", path, offset=offset, number=int(min(length, PIECE_BYTES))))


def _upload(call: Call, local: str, first: FileCall, length: float) -> None:
    mode, offset = first.mode, first.offset
    with nullcontext(sys.stdin.buffer) if local == "-" else open(local, "rb") as source:
        while True:
            data = source.read(int(min(length, PIECE_BYTES)))
            call(FileCall("write", first.path, mode, offset, first.number, data))
            if len(data) < PIECE_BYTES:
                return
            mode, offset, length = "a" * ("a" in mode), offset + len(data), length - len(data)


def _sink(local: str) -> Callable[[], BinaryIO]:
    return lambda: open(sys.stdout.fileno() if local == "-" else local, "wb", closefd=local != "-")


def _number(text: str, base: int = 10) -> int:
    if not re.fullmatch("[0-7]{1,5}" if base == 8 else "[0-9]{1,15}", text):
        raise SYNTAX.error(f"{text!r} is not {'an octal permission' if base == 8 else 'a number of bytes'}.")
    return int(text, base)


def _letters(text: str, allowed: str) -> str:
    if set(text) - set(allowed):
        raise SYNTAX.error(f"The mode {text!r} may have only the letters {allowed}.")
    return text


def _on_file(verb: str, words: list[str], arguments: Arguments, call: Call) -> None:
    remote, offset = os.fsencode(words[verb == "put"]), arguments.integer("offset", most=1 << 53) or 0
    match verb:
        case "fetch":
            _download(call, remote, 0, float("inf"), _sink(words[1]))
        case "read":
            _download(call, remote, offset, _number(words[1]), _sink("-"))
        case "put":
            mode, permission = _letters(arguments.value("mode") or "cwat", "watcx"), arguments.value("perm")
            _upload(
                call,
                words[0],
                FileCall("write", remote, mode, 0, _number(permission or "777", 8)),
                float("inf"),
            )
        case "write":
            length = _number(words[2]) if words[2:] else float("inf")
            _upload(call, words[1], FileCall("write", remote, "w", offset), length)
        case "remove":
            call(FileCall("remove", remote))
        case "rmdir":
            call(FileCall("rmtree" if arguments.has("r") else "rmdir", remote))
        case "getdir":
            sys.stdout.buffer.write(call(FileCall("getdir", remote)))
        case "stat":
            sys.stdout.buffer.write(call(FileCall("stat", remote)))
        case "access":
            call(FileCall("access", remote, _letters(words[1], "rwxf")))
        case "chmod":
            call(FileCall("chmod", remote, number=_number(words[1], 8)))
        case "truncate":
            call(FileCall("truncate", remote, number=_number(words[1])))


class _Verb(NamedTuple):
    """Without `on_ad`, it concerns a file."""

    operands: str
    flags: str = ""
    on_ad: Callable[..., None] | None = None


_VERBS = {
    "get_job_attr": _Verb("NAME", on_ad=_get),
    "get_job_attr_delayed": _Verb("NAME", on_ad=_get),
    "set_job_attr": _Verb("NAME VALUE", on_ad=_set),
    "set_job_attr_delayed": _Verb("NAME VALUE", on_ad=_set),
    "ulog": _Verb("MESSAGE", on_ad=_log),
    "fetch": _Verb("REMOTE LOCAL"),
    "put": _Verb("LOCAL REMOTE", "mode perm"),
    "read": _Verb("REMOTE LENGTH", "offset"),
    "write": _Verb("REMOTE LOCAL [LENGTH]", "offset"),
    "remove": _Verb("REMOTE"),
    "rmdir": _Verb("REMOTE", "r"),
    "getdir": _Verb("REMOTE"),
    "stat": _Verb("REMOTE"),
    "access": _Verb("REMOTE MODE"),
    "chmod": _Verb("REMOTE PERMISSION"),
    "truncate": _Verb("REMOTE LENGTH"),
}
_UNSUPPORTED = ("whoami", "whoareyou", "link", "readlink", "lstat", "statfs", "chown", "lchown", "utime")

SYNTAX = Syntax(
    "chirp",
    "COMMAND ARGUMENT...",
    "Run by a job that has want_io_proxy = true. A REMOTE path lies below the job's initial directory on\n"
    "the submit side, and a LOCAL of - is standard input or output. The commands:\n\n"
    + "\n".join(f"  {name} {verb.operands}" for name, verb in _VERBS.items()),
    [
        Flag(
            "mode", "LETTERS", "For put: c create, t truncate, a append, x fail if it exists (default cwat)"
        ),
        Flag("perm", "OCTAL", "For put: a new file's permissions"),
        Flag("offset", "N", "For read and write: where to begin"),
        Flag("r", "", "For rmdir: with all that is in it"),
    ],
    ["condor_chirp set_job_attr Progress 50", "echo done | condor_chirp put -mode cwa - status.txt"],
    unsupported="stride l",
)


def main(argv: list[str]) -> int:
    # A value or a message may begin with a dash.
    is_on_ad = bool(argv) and argv[0] in _VERBS and _VERBS[argv[0]].on_ad
    arguments = SYNTAX.parse(["--", *argv] if is_on_ad else argv)
    name, *words = arguments.operands or [""]
    if name in _UNSUPPORTED:
        raise SYNTAX.error(f"Kuntur does not support HTCondor's chirp command {name}.")
    if (verb := _VERBS.get(name)) is None:
        raise SYNTAX.error(f"There is no chirp command {name!r}.{suggestion(name, _VERBS) if name else ''}")
    most = len(verb.operands.split())
    if not most - verb.operands.count("[") <= len(words) <= most:
        raise SYNTAX.error(f"{name} must be followed by {verb.operands}.")
    if stray := [flag.name for flag in arguments.given if flag.name not in verb.flags.split()]:
        raise SYNTAX.error(f"-{stray[0]} does not go with {name}.")
    line = JobLine()
    if verb.on_ad:
        verb.on_ad(line, *words)
    else:
        with line.files() as call:
            _on_file(name, words, arguments, call)
    return 0
