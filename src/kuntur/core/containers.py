"""Reads from a job's ad which container it runs in, and puts its program inside.

The runtime sees nothing that the job chose but paths. Arguments and environment are quoted into a script,
which the image's /bin/sh runs, and which becomes the program. The script also says whether it got that
far, so that a failure of the runtime is never taken for the program's exit.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kuntur.classad.engine import Scope
from kuntur.core import files, values
from kuntur.core.program import Place
from kuntur.errors import KunturError
from kuntur.protocol.keeper import Program

# The files in a run's control folder: the script, its last word, and what the runtime had to say.
SCRIPT, STATUS, LOG = b"start.sh", b"status", b"log"
STARTED = b"started\n"
REGISTRIES = ("docker://", "oras://")
# Neither a home nor /tmp of the machine is mounted, and no variable is evaluated or let in.
ISOLATION = ("--contain", "--no-home", "--cleanenv", "--no-eval")

_REFERENCE = re.compile(r"[a-z]+://[A-Za-z0-9\[][\w.:/@+\[\]-]{0,1000}", re.ASCII)
_SHELL_NAME = re.compile(rb"[A-Za-z_][A-Za-z0-9_]*")
# An image's /bin/sh may be bash, which lets nobody set these.
_READ_ONLY = (b"BASHOPTS", b"BASH_VERSINFO", b"EUID", b"PPID", b"SHELLOPTS", b"UID")
_OWN_PATHS = (b"_CONDOR_", b"TMP", b"TEMP", b"HOME")
_DRIVER_LIBRARIES = b"/.singularity.d/libs"

# On the machine. $1 is the control folder. $2 and $3 are as `path` and `spare_path` of a Program that is not
# the image's. A link may lead out of the container. The job's stderr passes the runtime by as descriptor 4.
_OUTER = b"""\
exec 4>&2 2>"$1/log"
: >"$1/status"
[ -z "$2" ] || [ -e "$2" ] || {
    printf '%s\\n' "the machine has no file $2. For the image's own, set transfer_executable = false" >&2
    exit 1
}
[ -z "$3" ] || { [ -x "$2" ] && [ ! -L "$2" ]; } || { cp "$2" "$3" && chmod 755 "$3"; }
shift 3
exec "$@"
"""

# In the container. Its names are prefixed, since the job's variables share their space.
_PRELUDE = b"""\
_kuntur_fail() { trap - EXIT; printf '%s\\n' "$1" >"$_kuntur_status"; exit 1; }
_kuntur_find() {
    case $1 in
    */*) [ -e "$1" ] || _kuntur_fail "it has no file $1"
        [ -f "$1" ] && [ -x "$1" ] || _kuntur_fail "$1 is not executable" ;;
    *) command -v "$1" >/dev/null || _kuntur_fail "it has no program $1 on its PATH" ;;
    esac
}
_kuntur_explain() {
    IFS=' \t' read -r _kuntur_line <"$1"
    case $_kuntur_line in
    '#!'*) _kuntur_fail "it cannot run the interpreter of $1, which begins with $_kuntur_line" ;;
    *) _kuntur_fail "it cannot run $1, which was built for another system or needs a loader that it lacks. \\
To run a program of the image's, set transfer_executable = false" ;;
    esac
}
_kuntur_read_image() {
    _kuntur_entry='' _kuntur_default=''
    [ -r /.singularity.d/runscript ] || return 0
    while IFS= read -r _kuntur_line; do
        _kuntur_word=${_kuntur_line#*\\"} && _kuntur_word=${_kuntur_word%%\\"*}
        case $_kuntur_line in
        "OCI_ENTRYPOINT='\\""*) _kuntur_entry=$_kuntur_word ;;
        "OCI_CMD='\\""*) _kuntur_default=$_kuntur_word ;;
        esac
    done </.singularity.d/runscript
}
"""
_AFTER_ENTRYPOINT = b"""\
_kuntur_read_image
if [ -n "$_kuntur_entry" ]; then _kuntur_find "$_kuntur_entry"; set -- /.singularity.d/runscript "$@"; fi
"""
_IMAGES_OWN_PROGRAM = b"""\
_kuntur_read_image
_kuntur_word=${_kuntur_entry:-${1:-$_kuntur_default}}
[ -z "$_kuntur_entry$_kuntur_default" ] || _kuntur_find "$_kuntur_word"
[ -x /.singularity.d/runscript ] || _kuntur_fail "it has no program of its own. Give an executable"
set -- /.singularity.d/runscript "$@"
"""
# Only `env` can set a variable whose name a shell will not take, and it would hide a failed start from us.
_BEFORE_ENV = b"""\
_kuntur_find /usr/bin/env
_kuntur_interpreter() { [ -x "$1" ] || _kuntur_explain "$_kuntur_program"; }
_kuntur_program=$(command -v "$1") && [ -r "$_kuntur_program" ] && read -r _kuntur_line <"$_kuntur_program"
case $_kuntur_line in '#!'*) _kuntur_interpreter ${_kuntur_line#??} ;; esac
"""
# After an exec that fails, bash goes on if it is told to, and other shells run their trap.
_BECOME = b"""\
_kuntur_find "$1"
_kuntur_program=$1
trap '_kuntur_explain "$_kuntur_program"' EXIT
[ -z "${BASH_VERSION-}" ] || shopt -s execfail
echo started >"$_kuntur_status" || exit 1
exec 2>&4 4>&-
exec %s"$@"
"""


class Image(Struct, frozen=True):
    """One that `is_remote` is named by a URL, and others by a path on the worker."""

    name: str
    is_remote: bool = False
    wants_newest: bool = False


class Launch(Struct, frozen=True):
    """`command` runs a container, given options and an image. `binds` are in the runtime's own syntax."""

    command: Sequence[str]
    image: bytes
    control: bytes
    environment: dict[bytes, bytes]
    has_gpus: bool = False
    binds: Sequence[str] = ()


def image_of(job: Scope, program: Program, transfers: bool) -> Image | None:
    """Raises KunturError."""
    if job.lookup("wantdocker") is job.lookup("wantcontainer") is job.lookup("singularityimage") is None:
        return None
    if values.whole(job, "jobuniverse") in (7, 12) or not (name := _named(job)):
        return None
    if name.startswith(REGISTRIES):
        if not _REFERENCE.fullmatch(name):
            raise KunturError(f"{name[:200]!r} is not the name of an image. Write, say, docker://debian:12")
        return Image(name, True, values.string(job, "dockerpullpolicy").lower() == "always")
    if listed := values.string(job, "containerimagefullpath"):
        if not transfers:
            name = listed
        elif "://" not in listed:
            keep_paths = values.boolean(job, "preserverelativepaths", False)
            name = _text(files.travelling_name(values.raw(listed), keep_paths))
    return Image(posixpath.join(_text(program.directory), name.removeprefix("file://")))


def _named(job: Scope) -> str:
    if not values.boolean(job, "wantdocker", False) and not values.boolean(job, "wantcontainer", False):
        return values.string(job, "singularityimage")
    if docker := values.string(job, "dockerimage"):
        return f"docker://{docker.removeprefix('docker://')}"
    if name := values.string(job, "containerimage"):
        return name
    raise KunturError("it wants a container, but names no image. Set container_image")


def _text(path: bytes) -> str:
    return path.decode("utf-8", "surrogateescape")


def enclose(program: Program, job: Scope, place: Place, launch: Launch) -> tuple[Program, bytes]:
    """What the keeper is to start instead, and the script that belongs in the control folder.

    Raises KunturError.
    """
    target = values.raw(values.string(job, "containertargetdir")) or program.directory
    if not target.startswith(b"/") or not target.strip(b"/"):
        raise KunturError("container_target_dir must be an absolute path other than /. Write, say, /srv")

    def inside(path: bytes) -> bytes:
        below = path.removeprefix(program.directory)
        return target + below if below != path and below[:1] in (b"", b"/") else path

    mounts = {place.sandbox: place.sandbox, launch.control: launch.control}
    mounts |= {program.directory: program.directory, target: program.directory}
    path = _executable(program, job, mounts)
    words = [inside(path), *program.arguments[1:]] if path else program.arguments[1:]
    environment = {
        name: inside(value) if name.startswith(_OWN_PATHS) else value
        for name, value in _environment(program, place, launch).items()
    }
    own = program.path if path and files.executable_in_sandbox(job) else b""
    spare = program.spare_path if own else None
    script = b"".join(_script(job, words, bool(path), spare, environment, launch.control))
    if b"\0" in script:
        raise KunturError("its arguments or its environment have a null character. Take it out")
    command = [
        *map(values.raw, launch.command),
        *_options(job, launch, mounts),
        *(b"--pwd", target, launch.image, b"/bin/sh", posixpath.join(launch.control, SCRIPT)),
    ]
    arguments = [b"sh", b"-c", _OUTER, b"sh", launch.control, own, spare or b"", *command]
    outer = replace(
        program, path=b"/bin/sh", arguments=arguments, environment=launch.environment, spare_path=None
    )
    return outer, script


def _executable(program: Program, job: Scope, mounts: dict[bytes, bytes]) -> bytes:
    """Its path in the container, if the job has one. One that lies outside the mounts gets its own."""
    if not (given := values.raw(values.string(job, "cmd"))):
        return b""
    if not files.executable_in_sandbox(job):
        return given
    if posixpath.normpath(program.path).startswith(posixpath.join(program.directory, b"")):
        return program.path
    path = posixpath.join(b"/.kuntur", posixpath.basename(program.path))
    mounts[path] = program.path
    return path


def _environment(program: Program, place: Place, launch: Launch) -> dict[bytes, bytes]:
    environment = {name: value for name, value in program.environment.items() if name not in _READ_ONLY}
    if environment.get(b"HOME") == place.home:
        environment[b"HOME"] = place.sandbox
    if launch.has_gpus and (libraries := environment.get(b"LD_LIBRARY_PATH")) is not None:
        environment[b"LD_LIBRARY_PATH"] = b":".join(filter(None, (libraries, _DRIVER_LIBRARIES)))
    return environment


def _script(
    job: Scope,
    words: list[bytes],
    has_executable: bool,
    spare: bytes | None,
    environment: dict[bytes, bytes],
    control: bytes,
) -> Iterator[bytes]:
    yield b"_kuntur_status=%s\n%s" % (_quoted(posixpath.join(control, STATUS)), _PRELUDE)
    # An image's runscript would otherwise have a shell evaluate the arguments.
    yield b"export SINGULARITY_NO_EVAL=1\n"
    odd = []
    for name, value in environment.items():
        if _SHELL_NAME.fullmatch(name):
            yield b"export %s=%s\n" % (name, _quoted(value))
        else:
            odd.append(_quoted(b"%s=%s" % (name, value)))
    yield b"set -- %s\n" % b" ".join(map(_quoted, words))
    if spare:
        yield b'[ -x "$1" ] || [ ! -e %s ] || { shift; set -- %s "$@"; }\n' % (_quoted(spare), _quoted(spare))
    if not has_executable:
        yield _IMAGES_OWN_PROGRAM
    elif values.boolean(job, "wantdocker", False) and not values.boolean(
        job, "dockeroverrideentrypoint", False
    ):
        yield _AFTER_ENTRYPOINT
    if odd:
        yield _BEFORE_ENV
    yield _BECOME % (b"/usr/bin/env -- %s " % b" ".join(odd) if odd else b"")


def _quoted(word: bytes) -> bytes:
    return b"'%s'" % word.replace(b"'", b"'\\''")


def _options(job: Scope, launch: Launch, mounts: dict[bytes, bytes]) -> Iterator[bytes]:
    yield from (b"--workdir", launch.control)
    for destination in sorted(mounts):
        yield from (b"--mount", mount(mounts[destination], destination))
    for bind in launch.binds:
        yield from (b"--bind", values.raw(bind))
    if launch.has_gpus:
        yield b"--nv"
    if values.string(job, "dockernetworktype").lower() == "none":
        yield from (b"--net", b"--network", b"none")


def mount(source: bytes, destination: bytes) -> bytes:
    """A line of CSV, which unlike --bind can hold any path."""
    fields = (b"source=" + source, b"destination=" + destination)
    return b"type=bind," + b",".join(b'"%s"' % field.replace(b'"', b'""') for field in fields)
