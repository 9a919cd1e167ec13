"""Absolute and relative times, and how they are written."""

import re
import time

DAY_SECONDS = 86_400
# The years 1 to 9999, which a four-digit year and Python's datetime can both hold.
_INSTANTS = range(-62_135_596_800, 253_402_300_800)
_INTERVAL_MAX = float(1 << 62)

_ZONE = r"(?:[zZ]\s*|([+-])(\d\d):?(\d\d))\Z"
_DATE = r"\D*+(\d{4})" + r"(?:\D*+(\d\d))?" * 5 + r"\D*+"
# Backwards, since the last colon is the one before the seconds: "1:30" is 90 seconds.
_REVERSED_INTERVAL = (
    r"\s*+s?\s*+(\d*+(?:\.\d*+)?)\s*+"
    r"(?:[m:]\s*+(\d*+))?\s*+(?:[h:]\s*+(\d*+))?\s*+(?:[d+]\s*+(\d*+))?\s*+(-?)\s*+"
)


class AbsTime:
    """An instant, and the zone to show it in as seconds east of Greenwich."""

    __slots__ = ("offset", "seconds")

    def __init__(self, seconds: int, offset: int | None = None) -> None:
        """The zone defaults to the local one. Raises OverflowError outside the years 1 to 9999."""
        if seconds not in _INSTANTS:
            raise OverflowError("time out of range")
        self.seconds = seconds
        self.offset = local_offset(seconds) if offset is None else offset
        if seconds + self.offset not in _INSTANTS:
            raise OverflowError("time zone out of range")

    @classmethod
    def parse(cls, text: str) -> "AbsTime | None":
        """Read year, month, day, hour, minute and second, with any separators, then a zone."""
        from calendar import timegm

        zone = re.search(_ZONE, text, re.ASCII)
        date = re.fullmatch(_DATE, text[: zone.start()] if zone else text, re.ASCII)
        if date is None:
            return None
        year, day, hour, minute, second = (int(date[group] or 0) for group in (1, 3, 4, 5, 6))
        extra_years, month = divmod(int(date[2] or 1) - 1, 12)
        try:
            wall = timegm((year + extra_years, month + 1, day, hour, minute, second))
            if zone is None:
                offset = local_offset(wall - local_offset(wall))
            else:
                offset = int(zone[2] or 0) * 3600 + int(zone[3] or 0) * 60
                offset = -offset if zone[1] == "-" else offset
            return cls(wall - offset, offset)
        except (ValueError, OverflowError):
            return None

    def wall_clock(self) -> time.struct_time:
        return time.gmtime(self.seconds + self.offset)

    def __str__(self) -> str:
        hours, minutes = divmod(abs(self.offset) // 60, 60)
        zone = f"{'+' if self.offset > 0 else '-'}{hours:02}:{minutes:02}"
        return "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}".format(*self.wall_clock()) + zone

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AbsTime) and (self.seconds, self.offset) == (other.seconds, other.offset)

    def __hash__(self) -> int:
        return hash((self.seconds, self.offset))


class RelTime:
    """A length of time."""

    __slots__ = ("seconds",)

    def __init__(self, seconds: float) -> None:
        """Raises OverflowError for a length that is not finite, or nearly so."""
        if not abs(seconds) < _INTERVAL_MAX:
            raise OverflowError("interval out of range")
        self.seconds = float(seconds)

    def __str__(self) -> str:
        """`days+hh:mm:ss` in whole seconds, less the leading parts that are zero."""
        days, hours, minutes, seconds = split_seconds(int(abs(self.seconds)))
        clock = f"{hours:02}:{minutes:02}:{seconds:02}"
        text = f"{days}+{clock}" if days else clock.removeprefix("00:").removeprefix("00:")
        return "-" + text if self.seconds <= -1 else text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RelTime) and self.seconds == other.seconds

    def __hash__(self) -> int:
        return hash(self.seconds)


def parse_interval(text: str) -> float | None:
    """The seconds in `[-][days+][[hours:]minutes:]seconds`, or the same with the letters d, h, m and s."""
    match = re.fullmatch(_REVERSED_INTERVAL, text[::-1], re.ASCII | re.IGNORECASE)
    if match is None:
        return None
    seconds, minutes, hours, days = (float("0" + part[::-1]) for part in match.groups("")[:4])
    total = days * DAY_SECONDS + hours * 3600 + minutes * 60 + seconds
    return -total if match[5] else total


def local_offset(seconds: int) -> int:
    return time.localtime(seconds).tm_gmtoff


def split_seconds(total: int) -> tuple[int, int, int, int]:
    """Days, hours, minutes and seconds."""
    minutes, seconds = divmod(total, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return days, hours, minutes, seconds
