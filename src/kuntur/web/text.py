"""Numbers and times as people read them, and others' text as no more than text."""

import re
import shlex
import time

from markupsafe import Markup, escape

from kuntur.core import wording
from kuntur.protocol.api import Finding
from kuntur.units import period

# Control characters but tab and newline, those that reorder or break lines, and bytes that are not UTF-8.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\u2028\u2029\ud800-\udfff]")
_COMMAND = re.compile(r"`([^`]+)`|(kuntur .+)")


def plain(value: object) -> object:
    """Every value passes through this on its way into a page, before it is escaped."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), value)
    return "" if value is None else value


def lines(data: bytes) -> str:
    """Progress bars go back to the start of their line, and here each step gets one."""
    return data.decode(errors="backslashreplace").replace("\r\n", "\n").replace("\r", "\n")


def with_code(text: str) -> Markup:
    """Sets off a command: one in backquotes, or one that ends the text."""
    parts, done = [], 0
    for match in _COMMAND.finditer(text := str(plain(text))):
        parts += [escape(text[done : match.start()]), Markup("<code>{}</code>").format(match[1] or match[2])]
        done = match.end()
    return Markup().join([*parts, text[done:]])


def remedy(text: str, finding: Finding) -> Markup:
    cluster = finding.cluster
    jobs = (
        f"{cluster}.{finding.proc}"
        if finding.count == 1
        else f"{cluster} -constraint {shlex.quote(finding.constraint)}"
    )
    return with_code(sentence(text, "").replace("JOBS", jobs))


def cause(finding: Finding) -> str:
    return sentence(
        wording.of_like_jobs(finding.count, f"{finding.cluster}.{finding.proc}", finding.sentence)
    )


def sentence(text: str, stop: str = ".") -> str:
    capital = text if text.startswith("kuntur ") else text[:1].upper() + text[1:]
    return capital.rstrip(stop) + stop


def number(value: float) -> str:
    return f"{value:,.0f}"


def brief(value: float) -> str:
    """For an axis, as in 250k."""
    for unit, scale in (("M", 1e6), ("k", 1e3)):
        if value >= scale:
            return f"{value / scale:.3g}{unit}"
    return f"{value:.3g}"


def count(value: int, noun: str, plural: str = "") -> str:
    return f"{value:,} {noun if value == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    """More exact than `period`, as in `3 min 20 s`."""
    if seconds < 10:
        return f"{round(max(seconds, 0), 2 if seconds < 1 else 1):g} s"
    whole = round(seconds)
    for unit, length, lesser, step in (("d", 86400, "h", 3600), ("h", 3600, "min", 60), ("min", 60, "s", 1)):
        if whole >= length:
            rest = whole % length // step
            return f"{whole // length:,} {unit}" + (f" {rest} {lesser}" if rest else "")
    return f"{whole} s"


def ago(wall: float) -> str:
    seconds = time.time() - wall
    return "just now" if seconds < 10 else "a minute ago" if 60 <= seconds < 120 else f"{period(seconds)} ago"


def clock(wall: float, *, seconds: bool = False) -> str:
    """In the pool's time zone, with the date unless it is today's."""
    local = time.localtime(min(wall, 1 << 35))
    day = "" if local[:3] == time.localtime()[:3] else time.strftime(f"%b {local.tm_mday}, ", local)
    return day + time.strftime("%H:%M:%S" if seconds else "%H:%M", local)
