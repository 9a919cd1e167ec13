"""The table of `kuntur userprio`."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kuntur.cli.flags import Arguments
from kuntur.cli.records import Record
from kuntur.cli.terminal import date, duration, printable

NO_GROUP = "<none>"
_SUMMED = ("ResourcesUsed", "WeightedResourcesUsed", "WeightedAccumulatedUsage", "Requested")


class Column(NamedTuple):
    """`views` are the flags that show it, besides -all. `rows` is "group", "user" or "both"."""

    titles: tuple[str, str]
    views: str
    rows: str
    cell: Callable[[Record], str]


def moment(seconds: float) -> str:
    try:
        return time.strftime("%m/%d/%Y %H:%M", time.localtime(seconds)) if seconds else ""
    except (OverflowError, OSError, ValueError):
        return "???"


def _since_last_use(ad: Record) -> str:
    if ad.number("WeightedResourcesUsed"):
        return "<now>"
    last = ad.number("LastUsageTime")
    return duration(ad.number("LastUpdate") - last)[:-3] if last else ""


def _decimal(name: str, scale: float = 1) -> Callable[[Record], str]:
    return lambda ad: f"{ad.number(name) / scale:.2f}"


def _real_priority(ad: Record) -> str:
    return f"{ad.number('Priority') / ad.number('PriorityFactor'):.2f}"


def _surplus(ad: Record) -> str:
    return {"byquota": "ByQuota", "regroup": "Regroup"}.get(ad.string("SurplusPolicy"), "no").ljust(7)


def _whole(name: str) -> Callable[[Record], str]:
    return lambda ad: f"{ad.number(name):.0f}" if ad.number(name) >= 0 else ""


_IN_USE = Column(("Wghted", "In Use"), "most usage", "both", _whole("WeightedResourcesUsed"))
_TOTAL = Column(
    ("Total Usage ", "(wghted-hrs)"), "most usage", "both", _decimal("WeightedAccumulatedUsage", 3600)
)
_LAST = Column(
    ("      Last      ", "   Usage Time   "), "usage", "both", lambda ad: moment(ad.number("LastUsageTime"))
)
_SINCE = Column(("Time Since", "Last Usage"), "most", "both", _since_last_use)
_COLUMNS = [
    Column(("Effective", "  Quota  "), "quotas", "group", _decimal("EffectiveQuota")),
    Column((" Config  ", "  Quota  "), "most quotas", "group", _decimal("ConfigQuota")),
    Column(("  Use  ", "Surplus"), "most quotas", "group", _surplus),
    Column((" Subtree ", "  Quota  "), "quotas", "group", _decimal("SubtreeQuota")),
    Column((" Effective  ", "  Priority  "), "most priority", "user", _decimal("Priority")),
    Column(("  Real  ", "Priority"), "priority", "user", _real_priority),
    Column(("Priority ", " Factor  "), "most priority", "user", _decimal("PriorityFactor")),
    _IN_USE,
    _TOTAL,
    Column(
        ("     Usage      ", "   Start Time   "),
        "usage",
        "both",
        lambda ad: moment(ad.number("BeginUsageTime")),
    ),
    _LAST,
    _SINCE,
    Column((" Weighted ", "Requested "), "most quotas", "group", _whole("Requested")),
    Column(("Submitter", " Ceiling "), "most", "user", _whole("Ceiling")),
]


def _is_group(ad: Record) -> bool:
    return ad.is_true("IsAccountingGroup")


def rolled_up(ads: list[Record]) -> list[Record]:
    def total(group: Record) -> Record:
        name = group.string("Name").lower()
        tree = [ad for ad in ads if _is_group(ad) and f"{ad.string('Name').lower()}.".startswith(f"{name}.")]
        sums = {key: str(sum(ad.number(key) for ad in tree)) for key in _SUMMED}
        return Record.of_machine(group.rows.shared | sums)

    return [total(ad) if _is_group(ad) else ad for ad in ads]


def report(ads: list[Record], arguments: Arguments, now: int, since: float) -> Iterator[str]:
    views = {view for view in ("most", "priority", "usage", "quotas") if arguments.has(view, "all")} or {
        "most"
    }
    users = sorted((ad for ad in ads if not _is_group(ad)), key=lambda ad: ad.number("Priority"))
    groups = [ad for ad in ads if _is_group(ad)]
    only_groups = views == {"quotas"}
    if not only_groups and all(group.string("Name") == NO_GROUP for group in groups):
        groups = []
    kinds = {"both", "user", "group"} if groups or only_groups else {"both", "user"}
    columns = [column for column in _COLUMNS if views & set(column.views.split()) and column.rows in kinds]
    is_nested = bool(groups) and not only_groups and arguments.last("flat", "hierarchical") != "flat"
    named = list(_nested(groups, users) if is_nested else _flat(groups, [] if only_groups else users))
    rows = [[name, *(_cell(column, ad) for column in columns)] for name, ad in named]
    totals = {
        _IN_USE: f"{sum(user.number('WeightedResourcesUsed') for user in users):.0f}",
        _TOTAL: f"{sum(user.number('WeightedAccumulatedUsage') for user in users) / 3600:.2f}",
        _LAST: moment(since),
        _SINCE: duration(now - since - 1)[:-3] if since else "",
    }
    footer = [f"Number of users: {len(users)}", *(totals.get(column, "") for column in columns)]
    first = ("Group", "  User Name") if is_nested else ("Group", "Name") if only_groups else ("", "User Name")
    titles = list(zip(first, *(column.titles for column in columns), strict=True))
    widths = [max(map(len, cells)) for cells in zip(*titles, *rows, footer, strict=True)]
    rule = ["-" * width for width in widths]
    yield f"Last Priority Update: {date(now)}\n"
    for name, *cells in (*titles, rule, *rows, rule, footer):
        yield " ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) + "\n"


def _cell(column: Column, ad: Record) -> str:
    return column.cell(ad) if column.rows in ("both", "group" if _is_group(ad) else "user") else ""


def _flat(groups: list[Record], users: list[Record]) -> Iterator[tuple[str, Record]]:
    return ((printable(ad.string("Name")), ad) for ad in (*groups, *users))


def _nested(groups: list[Record], users: list[Record]) -> Iterator[tuple[str, Record]]:
    listed = {group.string("Name") for group in groups}
    for group in sorted(groups, key=lambda group: group.string("Name") == NO_GROUP):
        name = group.string("Name")
        yield printable(name), group
        for user in users:
            if user.string("AccountingGroup") == name:
                yield f"  {printable(user.string('Name').removeprefix(f'{name}.'))}", user
    yield from _flat([], [user for user in users if user.string("AccountingGroup") not in listed])
