"""Phrases that logs, hold reasons, mail and `why` share."""

from collections.abc import Collection
from datetime import UTC, datetime

from kuntur.classad.engine import Expr, to_old, value_text
from kuntur.core import values
from kuntur.core.clock import Now
from kuntur.core.job import Job, Scalar
from kuntur.protocol.joblog import Exit
from kuntur.protocol.signals import Signal
from kuntur.units import size

VALUES_SHOWN = 4

_SIGNALS = {number.value: f" ({number.name})" for number in Signal}
_PLURALS = {
    "was": "were",
    "is": "are",
    "has": "have",
    "does": "do",
    "asks": "ask",
    "waits": "wait",
    "needs": "need",
}


def outcome(exit: Exit) -> str:
    if not exit.by_signal:
        return f"exited with code {exit.code}"
    return f"was killed by signal {exit.code}{_SIGNALS.get(exit.code, '')}"


def of_jobs(count: int, phrase: str) -> str:
    """Takes a phrase that completes "The job ..."."""
    verb, space, rest = phrase.partition(" ")
    return f"1 job {phrase}" if count == 1 else f"{count:,} jobs {_PLURALS.get(verb, verb)}{space}{rest}"


def of_like_jobs(count: int, first: str, phrase: str) -> str:
    """The phrase is true of the `first`. The others may differ in its numbers and names."""
    if count == 1:
        return of_jobs(1, phrase)
    if phrase.startswith("is held:"):
        return f"{count:,} jobs are held, like {first}{phrase.removeprefix('is held')}"
    return f"{count:,} jobs are like {first}, which {phrase}"


def moment(wall: float, now: Now) -> str:
    try:
        return f"{datetime.fromtimestamp(wall + now.utc_offset, UTC):%Y-%m-%d %H:%M:%S}"
    except (ValueError, OverflowError, OSError):  # A user may have given milliseconds.
        return f"Unix time {wall:.0f}"


def usage(job: Job) -> str:
    """What the job's latest run used, against what it asked for."""
    used, run = job.span.usage, job.run
    if used is None:
        return ""
    cpus, memory, disk = (values.whole(job, f"request{name}") or 0 for name in ("cpus", "memory", "disk"))
    parts = []
    if (seconds := job.span.last_wall_seconds) and not (run and run.may_be_alive):
        busy = (used.user_seconds + used.system_seconds) / seconds
        parts.append(f"{busy:.1f} of {cpus} CPU{'s' * (cpus != 1)}")
    if used.resident_kib:
        parts.append(f"{size(used.resident_kib << 10)} of {size(memory << 20)} of memory")
    if used.disk_kib:
        parts.append(f"{size(used.disk_kib << 10)} of {size(disk << 10)} of disk")
    return ", ".join(parts)


def some(texts: list[str], joint: str) -> str:
    others = [f"{len(texts) - VALUES_SHOWN} more"] if len(texts) > VALUES_SHOWN else []
    return joint.join([*texts[:VALUES_SHOWN], *others])


def range_of(given: Collection[Expr | Scalar]) -> str:
    """The values that an attribute has among several ads."""
    numbers = sorted(value for value in given if type(value) is int or type(value) is float)
    if len(numbers) == len(given) > 1:
        return f"{_as_written(numbers[0])} at least and {_as_written(numbers[-1])} at most"
    return some(sorted(set(map(_as_written, given))), " or ")


def _as_written(value: Expr | Scalar) -> str:
    return value.old_text if isinstance(value, Expr) else to_old(value_text(value))
