"""Reads from a job's ad what to execute, in what environment, and how it is stopped and saved."""

import posixpath
from collections.abc import Callable

from msgspec import Struct

from kuntur.classad.engine import Scope
from kuntur.core import files, values
from kuntur.language import arguments
from kuntur.language.filelists import split_file_list
from kuntur.protocol.joblog import Exit
from kuntur.protocol.keeper import Account, Program
from kuntur.protocol.link import Fate, Start
from kuntur.protocol.signals import NUMBERS, Signal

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
KILL_SIGNALS = {
    Fate.VACATED: "killsig",
    Fate.HELD: "holdkillsig",
    Fate.REMOVED: "removekillsig",
    Fate.FINISHED: "killsig",
}
CHECKPOINT_SECONDS_DEFAULT = 600
SCHEDULER_UNIVERSE = 7


class Place(Struct, frozen=True):
    """Where and as whom a run executes. `account` is None for the worker's own."""

    sandbox: bytes
    home: bytes
    account: Account | None


class CheckpointTerms(Struct, frozen=True):
    """When a job's files are saved: every `interval` unless that is 0, on eviction, or at this `exit`.

    If the job `appends`, its stdout and stderr go on from a checkpoint's.
    """

    has_sandbox: bool = True
    interval: int = 0
    on_eviction: bool = False
    exit: Exit | None = None
    appends: bool = False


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
        append=order.resumes and checkpoint_terms(order, job).appends,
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
    if values.whole(job, "jobuniverse") == SCHEDULER_UNIVERSE:
        given["CONDOR_ID"] = f"{values.whole(job, 'clusterid')}.{values.whole(job, 'procid')}"
    return {
        b"HOME": place.home,
        **dict.fromkeys(THREAD_VARIABLES, b"%d" % order.allocation.cpus),
        **dict.fromkeys(CACHE_VARIABLES, place.sandbox),
        **{values.raw(name): values.raw(value) for name, value in given.items()},
        **dict.fromkeys(TEMPORARY_VARIABLES, place.sandbox),
        **{values.raw(name): values.raw(value) for name, value in order.environment.items()},
        b"BATCH_SYSTEM": b"HTCondor",
        b"_CONDOR_SCRATCH_DIR": place.sandbox,
        b"_CONDOR_JOB_AD": posixpath.join(place.sandbox, files.JOB_AD),
        b"_CONDOR_MACHINE_AD": posixpath.join(place.sandbox, files.MACHINE_AD),
        b"_CONDOR_JOB_IWD": directory,
        b"_CONDOR_SLOT": b"slot1_%d" % order.slot,
        **{values.raw(f"_CONDOR_Assigned{name}"): values.raw(ids) for name, ids in order.assigned.items()},
    }


def kill_signal(job: Scope, fate: Fate) -> int:
    """The signal that asks the job to stop."""
    return _signal(job, KILL_SIGNALS[fate]) or _signal(job, "killsig") or Signal.SIGTERM


def vacate_seconds(job: Scope, machine_seconds: int, retirement_left: float = 0) -> float:
    """How long the job has after that signal. It may spend what is left of its retirement on it."""
    if (seconds := values.whole(job, "jobmaxvacatetime")) is None:
        seconds = values.whole(job, "killsigtimeout")
    return max(0, machine_seconds if seconds is None else min(seconds, max(machine_seconds, retirement_left)))


def withholds_outputs(job: Scope, exit: Exit | None) -> bool:
    """Whether only stdout and stderr come back, because the job has failed and says ON_SUCCESS."""
    if values.string(job, "whentotransferoutput").upper() != "ON_SUCCESS":
        return False
    return exit != Exit(values.whole(job, "jobsuccessexitcode") or 0)


def checkpoint_terms(order: Start, job: Scope) -> CheckpointTerms:
    exit = _checkpoint_exit(job)
    if order.ticket is None:
        return CheckpointTerms(has_sandbox=False, exit=exit)
    asked = values.string(job, "whentotransferoutput").upper() == "ON_EXIT_OR_EVICT"
    given = values.whole(job, "checkpointinterval")
    interval = CHECKPOINT_SECONDS_DEFAULT * asked if given is None else max(0, given)
    if exit:
        return CheckpointTerms(on_eviction=asked, exit=exit, appends=True)
    appends = not values.boolean(job, "eraseoutputanderroronrestart", True)
    return CheckpointTerms(interval=interval, on_eviction=asked or interval > 0, appends=appends)


def _checkpoint_exit(job: Scope) -> Exit | None:
    if values.boolean(job, "successcheckpointexitbysignal", False):
        number = _signal(job, "successcheckpointexitsignal")
        return None if number is None else Exit(int(number), by_signal=True)
    code = values.whole(job, "successcheckpointexitcode")
    return None if code is None else Exit(code)


def checkpoint_files(job: Scope, with_slashes: Callable[[bytes], bytes]) -> list[bytes] | None:
    """The paths in the sandbox that a checkpoint holds, or None for new and changed top-level files."""
    listed = split_file_list(values.string(job, "transfercheckpoint"))
    if not listed:
        if job.lookup("transferoutput") is None:
            return None
        listed = split_file_list(values.string(job, "transferoutput"))
    names = (posixpath.normpath(with_slashes(values.raw(name))) for name in listed)
    return [name for name in names if name == b"." or files.is_inside(name)]


def _signal(job: Scope, key: str) -> int | None:
    name = values.string(job, key).upper()
    number = int(name) if name.isdecimal() and len(name) < 3 else values.whole(job, key)
    named = Signal.__members__.get(name if name.startswith("SIG") else f"SIG{name}")
    return named or (number if number in NUMBERS else None)
