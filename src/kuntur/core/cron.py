"""The times that a job's cron_ commands name."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import islice

from kuntur.classad.engine import Scope, TextScope, evaluate_attribute
from kuntur.errors import KunturError

# Each attribute, its submit command, and its least and greatest value.
FIELDS = {
    "cronminute": ("cron_minute", 0, 59),
    "cronhour": ("cron_hour", 0, 23),
    "crondayofmonth": ("cron_day_of_month", 1, 31),
    "cronmonth": ("cron_month", 1, 12),
    "crondayofweek": ("cron_day_of_week", 0, 7),
}
# The 29th of February can be eight years away.
DAYS_AHEAD = 8 * 366
# A job with a mistake beyond these is held when its turn comes.
VALUES_CHECKED_MAX = 1000
_TERM = re.compile(r"(?:\*|([0-9]{1,2})(?:-([0-9]{1,2}))?)(?:/([1-9][0-9]?))?")


def _field(job: Scope, key: str) -> list[int] | None:
    """None stands for any value."""
    value = evaluate_attribute(key, job)
    text = str(value).replace(" ", "") if isinstance(value, str | int) else "*"
    if text == "*":
        return None
    command, least, most = FIELDS[key]
    chosen: set[int] = set()
    for term in text.split(","):
        found = _TERM.fullmatch(term)
        first = int(found[1] or least) if found else -1
        last = int(found[2] or found[1] or most) if found else -1
        if found is None or not least <= first <= last <= most:
            raise KunturError(
                f"{command} cannot be {text[:80]!a}. Give numbers from {least} to {most}, ranges, or */STEP"
            )
        chosen.update(range(first, last + 1, int(found[3] or 1)))
    return sorted(chosen)


def check(key: str, texts: Iterable[str]) -> None:
    """Raises KunturError for a value that the attribute `key` cannot have."""
    for text in islice(filter(None, texts), VALUES_CHECKED_MAX):
        _field(TextScope({key: text}), key)


def next_time(job: Scope, after: int, utc_offset: int) -> int | None:
    """The first whole minute past `after` that the job names, or None if it has no such commands."""
    if all(job.lookup(key) is None for key in FIELDS):
        return None
    minutes, hours, days, months, weekdays = (_field(job, key) for key in FIELDS)
    local = after + utc_offset
    today = datetime.fromtimestamp(local - local % 86400, UTC)
    for day in (today + timedelta(ahead) for ahead in range(DAYS_AHEAD)):
        by_date = days is not None and day.day in days
        by_weekday = weekdays is not None and day.isoweekday() % 7 in (each % 7 for each in weekdays)
        if (months is None or day.month in months) and (by_date or by_weekday or not (days or weekdays)):
            for hour in hours or range(24):
                for minute in minutes or range(60):
                    if (moment := int(day.timestamp()) + 3600 * hour + 60 * minute) > local:
                        return moment - utc_offset
    raise KunturError("the cron_ commands name a day that never comes. Correct cron_day_of_month")
