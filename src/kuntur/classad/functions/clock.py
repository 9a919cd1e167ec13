"""Functions on times."""

import time

from kuntur.classad.errors import BadArgument
from kuntur.classad.frames import Frame
from kuntur.classad.functions.conversions import as_integer, truncate
from kuntur.classad.syntax import Literal, Record
from kuntur.classad.times import DAY_SECONDS, AbsTime, RelTime, local_offset, parse_interval, split_seconds
from kuntur.classad.values import ERROR, UNDEFINED, AdValue, Scalar, Val

_CALENDAR_FIELDS = ("Year", "Month", "Day", "Hours", "Minutes", "Seconds")
_INTERVAL_FIELDS = ("Days", "Hours", "Minutes", "Seconds")
_FORMAT_LENGTH_MAX = 1024


def epoch_seconds(frame: Frame) -> int:
    return frame.evaluation.now()


def zone_offset(frame: Frame) -> RelTime:
    return RelTime(local_offset(frame.evaluation.now()))


def time_of_day(frame: Frame) -> RelTime:
    now = frame.evaluation.now()
    return RelTime((now + local_offset(now)) % DAY_SECONDS)


def absolute(frame: Frame, value: Val | None = None, zone: Val | None = None) -> Val:
    offset = None if zone is None else truncate(_seconds(zone))
    if value is None:
        return AbsTime(frame.evaluation.now())
    if value is UNDEFINED or isinstance(value, AbsTime):
        return value
    if isinstance(value, str):
        return AbsTime.parse(_scanned(frame, value)) or ERROR
    return AbsTime(truncate(_seconds(value)), offset)


def relative(frame: Frame, value: Val) -> Val:
    if isinstance(value, str):
        seconds = parse_interval(_scanned(frame, value))
        return ERROR if seconds is None else seconds  # A real, as in HTCondor, whatever its manual says.
    return RelTime(value.seconds if isinstance(value, AbsTime) else _seconds(value))


def _scanned(frame: Frame, text: str) -> str:
    frame.evaluation.spend(len(text))
    return text


def _seconds(value: Val) -> float:
    if isinstance(value, RelTime):
        return value.seconds
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise BadArgument
    return value


def _instant(value: Val) -> AbsTime:
    if isinstance(value, RelTime):
        raise BadArgument
    return value if isinstance(value, AbsTime) else AbsTime(truncate(_seconds(value)))


def field(name: str, value: Val) -> Val:
    """One field of an interval, or of an instant in the local zone."""
    fields: dict[str, int] = {}
    if isinstance(value, AbsTime):
        local = time.localtime(value.seconds)
        fields.update(zip(_CALENDAR_FIELDS, local, strict=False))
        fields.update(DayOfWeek=(local.tm_wday + 1) % 7, DayOfYear=local.tm_yday - 1)
    elif isinstance(value, RelTime):
        parts = split_seconds(int(abs(value.seconds)))
        fields.update(zip(_INTERVAL_FIELDS, (-p if value.seconds < 0 else p for p in parts), strict=True))
    return fields.get(name, ERROR)


def split(frame: Frame, value: Val) -> AdValue:
    fields = _split_interval(value) if isinstance(value, RelTime) else _split_instant(_instant(value))
    record = Record((name, Literal(part)) for name, part in fields.items())
    return AdValue(Frame(frame.evaluation, record, target=None))


def _split_instant(instant: AbsTime) -> dict[str, Scalar]:
    parts = dict(zip(_CALENDAR_FIELDS, instant.wall_clock(), strict=False))
    return {"Type": "AbsoluteTime", "Offset": instant.offset, **parts}


def _split_interval(interval: RelTime) -> dict[str, Scalar]:
    """Of a negative interval, only the largest part that is not zero carries the sign."""
    parts: list[float] = list(split_seconds(int(abs(interval.seconds))))
    parts[-1] += abs(interval.seconds) % 1
    if interval.seconds < 0:
        parts[next(index for index, part in enumerate(parts) if part)] *= -1
    return {"Type": "RelativeTime", **dict(zip(_INTERVAL_FIELDS, parts, strict=True))}


def format_time(frame: Frame, value: Val | None = None, template: str = "%c") -> str:
    """`value` is an instant, or an ad such as splitTime gives."""
    if len(template) > _FORMAT_LENGTH_MAX:
        raise BadArgument
    try:
        return time.strftime(template, _wall_clock(frame.evaluation.now() if value is None else value))
    except ValueError:
        raise BadArgument from None


def _wall_clock(value: Val) -> time.struct_time:
    if isinstance(value, AdValue):
        from calendar import timegm

        parts = [value.frame.subscript(name) for name in _CALENDAR_FIELDS]
        defaults = (1900, 1, 0, 0, 0, 0)
        numbers = [
            part if type(part) is int else default for part, default in zip(parts, defaults, strict=True)
        ]
        value = AbsTime(timegm(tuple(numbers)), 0)
    instant = _instant(value)
    local = time.localtime(instant.seconds)
    return local if local.tm_gmtoff == instant.offset else instant.wall_clock()


def interval(value: Val) -> str:
    """Seconds as `days+hh:mm:ss`, less the leading parts that are zero."""
    total = as_integer(value)
    days, hours, minutes, seconds = split_seconds(abs(total))
    text = f"{days}+{hours:02}:{minutes:02}:{seconds:02}".lstrip("0+:") or "0"
    return "-" + text if total < 0 else text
