"""`kuntur watch`, and `condor_watch_q`, which is the same with HTCondor's flags."""

import math
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress

from kuntur.cli import selecting
from kuntur.cli.flags import Arguments, Flag, Syntax, UsageError
from kuntur.cli.terminal import advise
from kuntur.cli.watch.conditions import Condition, first_met
from kuntur.cli.watch.displays import Changes, Display, Screen, has_screen
from kuntur.cli.watch.frames import Layout
from kuntur.cli.watch.session import Ending, Session, Watcher
from kuntur.cli.watch.sources import LogSource, PoolSource, Tracked
from kuntur.client.pool import connect
from kuntur.errors import KunturError
from kuntur.protocol.api import JobId
from kuntur.protocol.watching import WatchQuery

INTERVAL_SECONDS = 0.5
INTERVAL_SECONDS_LEAST, INTERVAL_SECONDS_MOST = 0.05, 86400

_INTERVAL = Flag("i[nterval]", "SECONDS", f"How often to look (default: {INTERVAL_SECONDS})")
_DECAY_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800, "M": 2678400, "y": 31536000, "": 604800}

WATCH = Syntax(
    "watch",
    "[CLUSTER | USER]...",
    "Shows the progress of your batches, or of those named, until none is left in the queue.\n"
    "A DAG is one batch, whose counts are of nodes. Press q to leave; the jobs go on.",
    [
        Flag("a[llusers]", "", "Everybody's batches"),
        Flag("f[ollow]", "", "Stay when the queue is empty, and wait for more"),
        _INTERVAL,
        selecting.POOL,
        selecting.NAME,
    ],
    ["kuntur watch", "kuntur watch 12 13", "kuntur watch -allusers -follow"],
)


def _switch(spelling: str, text: str) -> list[Flag]:
    return [Flag(spelling, "", text), Flag(f"no-{spelling}", "", "Do not")]


WATCH_Q = Syntax(
    "watch_q",
    "",
    "Shows the progress of jobs until a key is pressed or an -exit condition is met.\n"
    "Unless told which, it watches your own.",
    [
        Flag("u[sers]", "USER...", "Watch these users' jobs"),
        Flag("cl[usters]", "CLUSTER...", "Watch these clusters"),
        Flag("l[arger-than]", "CLUSTER", "Only this cluster and later ones"),
        Flag("f[iles]", "FILE...", "Watch the jobs in these job logs, which needs no pool"),
        Flag("b[atches]", "NAME...", "Watch the jobs with these batch names"),
        Flag("coll[ector]", "NAME", "Make sure that the pool is NAME"),
        Flag("sc[hedd]", "NAME", "The same, since a pool has one scheduler"),
        Flag(
            "exit",
            "GROUPER,STATE[,N]",
            "Exit with status N, or 0, once all, any or none of the jobs are\nactive, done, idle or held",
        ),
        *_switch("exit-[on-key-press]", "Exit when a key is pressed (default: on a terminal)"),
        _INTERVAL,
        Flag("g[roupby]", "batch|log|cluster", "What shares a row (default: batch)"),
        *_switch("di[splay-exited]", "Keep the rows of batches that have left the queue (default)"),
        Flag(
            "exite[d-row-decay]",
            "TIME",
            "With -no-display-exited, keep them this long: 30s, 5m, 1w (default)",
        ),
        *_switch("t[able]", "Show the table (default)"),
        *_switch("p[rogress]", "Show a bar for all the rows together (default)"),
        *_switch("ro[w-progress]", "Show a bar in each row (default)"),
        *_switch("su[mmary]", "Show the totals (default)"),
        Flag("summary-[type]", "totals|percentages", "How to show them (default: totals)"),
        *_switch("up[dated-at]", "Show the time of the last look (default)"),
        *_switch("a[bbreviate]", "Shorten the folders in the paths of logs"),
        *_switch("colo[r]", "Use colours (default: on a terminal)"),
        *_switch("re[fresh]", "Redraw in place (default: on a terminal)"),
    ],
    [
        "condor_watch_q -clusters 12",
        "condor_watch_q -exit all,done -exit any,held,1    # in a script",
        "condor_watch_q -files sweep.log -groupby log",
    ],
    unsupported="deb[ug] dec[ay-start-at-read] no-de[cay-start-at-read]",
)


def main(argv: list[str]) -> int:
    arguments = WATCH.parse(argv)
    owners = [word for word in map(selecting.job_or_owner, arguments.operands) if isinstance(word, str)]
    clusters = [
        _cluster(word) for word in arguments.operands if isinstance(selecting.job_or_owner(word), JobId)
    ]
    interval, everybody, follows = _interval(arguments), arguments.has("allusers"), arguments.has("follow")
    pool = selecting.chosen_pool(arguments)
    if not arguments.operands and not everybody:
        owners = [pool.info().user]
    source, layout = PoolSource(pool, WatchQuery(owners, [], clusters, everybody)), Layout()

    def judge(batches: Sequence[Tracked]) -> Ending | None:
        return Ending(0) if not follows and all(batch.row.has_left for batch in batches) else None

    watcher = Watcher(source, LogSource([]), layout, judge)
    seen, ending = watcher.look()
    if unknown := [number for number in clusters if number not in source.tracked]:
        raise KunturError(f"No cluster {unknown[0]} is in the queue or the history. See `kuntur q`.")
    if ending and not seen.rows:
        print("No such job is in the queue. `kuntur watch -follow` waits for some.")
        return 0
    if not has_screen():
        return Session(watcher, Changes(layout), interval, None).run(seen, ending).status
    screen = Screen(layout, "Press q to leave. The jobs go on.", color=_wants_color())
    return Session(watcher, screen, interval, lambda key: key in ("q", "Q", "\x1b")).run(seen, ending).status


def watch_q(argv: list[str]) -> int:
    with suppress(KeyboardInterrupt):
        return _watch_q(WATCH_Q.parse(argv))
    return 0


def _watch_q(arguments: Arguments) -> int:
    def is_on(name: str, default: bool = True) -> bool:
        return (arguments.last(name, f"no-{name}") or (name if default else "")) == name

    if arguments.has("clusters") and arguments.has("larger-than"):
        raise WATCH_Q.error("-clusters and -larger-than exclude each other.")
    conditions = [Condition.parse(text) for text in arguments.values("exit")]
    summary_type = _choice(arguments, "summary-type", "totals", "percentages")
    decay = _decay(arguments.value("exited-row-decay") or "1w")
    layout = Layout(
        group_by=_choice(arguments, "groupby", "batch", "log", "cluster"),
        table=is_on("table"),
        row_bars=is_on("row-progress"),
        total_bar=is_on("progress"),
        summary=summary_type if is_on("summary") else "",
        updated_at=is_on("updated-at"),
        abbreviate=is_on("abbreviate", False),
        decay=math.inf if is_on("display-exited") else decay,
    )
    interval, logs = _interval(arguments), LogSource(arguments.values("files"))
    watcher = Watcher(
        _pool_source(arguments),
        logs,
        layout,
        lambda batches: first_met(conditions, batches),
        least_cluster=arguments.integer("larger-than") or 0,
        counts_removed=any(condition.state == "done" for condition in conditions),
    )
    seen, ending = watcher.look()
    if not seen.total.total and not arguments.has("files"):
        advise("WARNING: No jobs found, exiting...")
        return 0
    takes_keys = is_on("exit-on-key-press", sys.stdout.isatty()) and os.isatty(0)
    color = is_on("color", _wants_color())
    display = Display(layout, color=color)
    if is_on("refresh") and has_screen():
        display = Screen(layout, f"Press {'any key' if takes_keys else '^C'} to exit", color=color)
    ending = Session(watcher, display, interval, bool if takes_keys else None).run(seen, ending)
    if ending.message:
        print(ending.message)
    return ending.status


def _pool_source(arguments: Arguments) -> PoolSource | None:
    is_chosen = arguments.has("users", "clusters", "batches")
    if arguments.has("files") and not is_chosen:
        return None
    clusters = [_cluster(word) for word in arguments.values("clusters")]
    pool = connect(arguments.value("collector"))
    if name := arguments.value("schedd"):
        pool = connect(name)
    owners = arguments.values("users") if is_chosen else [pool.info().user]
    return PoolSource(pool, WatchQuery(owners, arguments.values("batches"), clusters))


def _cluster(word: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}\.?", word):
        raise UsageError(f"{word!r} is not a cluster. Whole clusters are watched: give a number, such as 12.")
    return int(word.rstrip("."))


def _interval(arguments: Arguments) -> float:
    seconds = arguments.number("interval")
    if seconds is not None and not INTERVAL_SECONDS_LEAST <= seconds <= INTERVAL_SECONDS_MOST:
        raise UsageError(
            f"-interval must be from {INTERVAL_SECONDS_LEAST} to {INTERVAL_SECONDS_MOST} seconds."
        )
    return seconds or INTERVAL_SECONDS


def _choice(arguments: Arguments, name: str, *choices: str) -> str:
    """The first is the default."""
    if (choice := arguments.value(name) or choices[0]) not in choices:
        raise UsageError(f"-{name} cannot be {choice!r}. Use one of {', '.join(choices)}.")
    return choice


def _decay(text: str) -> float:
    if (match := re.fullmatch(r"([0-9]{1,9})([smhdwMy]?)", text)) is None:
        raise UsageError(f"-exited-row-decay needs a number and one of s, m, h, d, w, M or y, not {text!r}.")
    return int(match[1]) * _DECAY_UNITS[match[2]]


def _wants_color() -> bool:
    return has_screen() and not os.environ.get("NO_COLOR")
