"""Reads from a job's ad what to execute, and in what environment."""

import posixpath
import signal

from msgspec import Struct

from kuntur.classad.engine import Scope
from kuntur.core import files, values
from kuntur.language import arguments
from kuntur.protocol.keeper import Account, Program
from kuntur.protocol.link import Start

# Libraries that would otherwise start a thread for every core of the machine.
THREAD_VARIABLES = (
    b"CUBACORES",
    b"GOMAXPROCS",
    b"JULIA_NUM_THREADS",
    b"MKL_NUM_THREADS",
    b"NUMEXPR_NUM_THREADS",
    b"OMP_NUM_THREADS",
    b"OMP_THREAD_LIMIT",
    b"OPENBLAS_NUM_THREADS",
    b"PYTHON_CPU_COUNT",
    b"ROOT_MAX_THREADS",
    b"TF_LOOP_PARALLEL_ITERATIONS",
    b"TF_NUM_THREADS",
)
CACHE_VARIABLES = (b"APPTAINER_CACHEDIR", b"SINGULARITY_CACHEDIR")
TEMPORARY_VARIABLES = (b"TMPDIR", b"TMP", b"TEMP")


class Place(Struct, frozen=True):
    """Where and as whom a run executes. `account` is None for the worker's own."""

    sandbox: bytes
    home: bytes
    account: Account | None


def plan_program(order: Start, job: Scope, place: Place) -> Program:
    """Raises KunturError if the arguments or the environment are malformed."""
    transfers = order.ticket is not None

    def locate(name: bytes | None, key: str) -> bytes:
        return posixpath.join(place.sandbox, name) if transfers and name else files.path_of(job, key)

    def stream(key: str) -> bytes:
        return locate(files.stream_in_sandbox(job, key) if transfers else None, key)

    copy = files.executable_in_sandbox(job)
    path = locate(copy, "cmd")
    directory = place.sandbox if transfers else files.working_directory(job)
    # The job allows transfer, and on any other machine a copy of its program would be made executable.
    may_copy = not transfers and values.string(job, "shouldtransferfiles").upper() != "NO"
    return Program(
        path,
        [path, *map(values.raw, _arguments(job))],
        _environment(order, job, place, directory),
        directory,
        stream("in"),
        stream("out"),
        stream("err"),
        spare_path=posixpath.join(place.sandbox, copy) if may_copy and copy else None,
        account=place.account,
    )


def _arguments(job: Scope) -> list[str]:
    if text := values.string(job, "arguments"):
        return arguments.split_new_arguments(text)
    return arguments.split_old_arguments(values.string(job, "args"))


def _environment(order: Start, job: Scope, place: Place, directory: bytes) -> dict[bytes, bytes]:
    if text := values.string(job, "environment"):
        given = arguments.split_environment(text)
    else:
        given = arguments.split_old_environment(values.string(job, "env"))
    return {
        b"HOME": place.home,
        **dict.fromkeys(THREAD_VARIABLES, b"%d" % order.allocation.cpus),
        **dict.fromkeys(CACHE_VARIABLES, place.sandbox),
        **{values.raw(name): values.raw(value) for name, value in given.items()},
        **dict.fromkeys(TEMPORARY_VARIABLES, place.sandbox),
        b"BATCH_SYSTEM": b"HTCondor",
        b"_CONDOR_SCRATCH_DIR": place.sandbox,
        b"_CONDOR_JOB_AD": posixpath.join(place.sandbox, files.JOB_AD),
        b"_CONDOR_MACHINE_AD": posixpath.join(place.sandbox, files.MACHINE_AD),
        b"_CONDOR_JOB_IWD": directory,
        b"_CONDOR_SLOT": b"slot1_%d" % order.slot,
    }


def vacate_terms(job: Scope, machine_seconds: int) -> tuple[int, int]:
    """The signal that asks the job to stop, and how long it then has."""
    number = _signal(job, "killsig") or signal.SIGTERM
    if (seconds := values.whole(job, "jobmaxvacatetime")) is None:
        seconds = values.whole(job, "killsigtimeout")
    return number, machine_seconds if seconds is None else min(seconds, machine_seconds)


def _signal(job: Scope, key: str) -> int | None:
    name = values.string(job, key).upper()
    number = int(name) if name.isdecimal() and len(name) < 3 else values.whole(job, key)
    named = signal.Signals.__members__.get(name if name.startswith("SIG") else f"SIG{name}")
    return named or (number if number in signal.valid_signals() else None)
