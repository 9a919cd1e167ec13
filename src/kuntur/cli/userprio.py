"""`kuntur userprio`."""

import math
import time
from datetime import date
from typing import get_args

from kuntur.classad import engine
from kuntur.cli import listing, selecting, share_table, tables
from kuntur.cli.flags import Arguments, Flag, Given, Syntax
from kuntur.cli.records import Record
from kuntur.cli.terminal import advise, printable, write
from kuntur.client.pool import Pool
from kuntur.protocol.shares import EditShare, ShareChange, ShareEdited, Shares

SYNTAX = Syntax(
    "userprio",
    "[SUBMITTER]...",
    "Shows each submitter's priority and usage, and lets an admin change them. A lower priority is better.",
    flags=[
        Flag("all", "", "Show every column"),
        Flag("allu[sers]", "", "Show those who have been inactive for a day too"),
        Flag("act[ivefrom]", "MONTH DAY YEAR", "Show those who have been active since then"),
        Flag("mos[t]", "", "Show the most useful columns (the default)"),
        Flag("pri[ority]", "", "Show the priorities"),
        Flag("u[sage]", "", "Show the usage"),
        Flag("q[uotas]", "", "Show the groups' quotas"),
        Flag("hi[erarchical]", "", "List submitters under their groups (the default)"),
        Flag("fl[at] groupo[rder]", "", "List the groups first, and then all submitters by priority"),
        Flag("groupr[ollup]", "", "Include subgroups in each group's usage"),
        Flag("mod[ular]", "", "With -long, print an ad for each submitter (the default)"),
        Flag("neg[otiator] coll[ector]", "", "Ask the scheduler, which is both (the default)"),
        Flag("getr[eslist]", "SUBMITTER", "List the slots that are charged to the submitter"),
        Flag("setf[actor]", "SUBMITTER FACTOR", "Set the priority factor"),
        Flag("setp[rio]", "SUBMITTER PRIORITY", "Set the real priority"),
        Flag("setc[eiling]", "SUBMITTER CPUS", "Set the most CPUs in use at once, or -1 for no ceiling"),
        Flag("seta[ccum]", "SUBMITTER SECONDS", "Set the total usage"),
        Flag("setb[egin]", "SUBMITTER TIME", "Set the Unix time of the first use"),
        Flag("setl[ast]", "SUBMITTER TIME", "Set the Unix time of the last use"),
        Flag("resetu[sage]", "SUBMITTER", "Set the total usage to zero"),
        Flag("reseta[ll]", "", "Set everybody's total usage to zero"),
        Flag("del[ete]", "SUBMITTER", "Forget the submitter's usage, priority and settings"),
        selecting.CONSTRAINT,
        *listing.FLAGS,
        selecting.POOL,
        selecting.NAME,
    ],
    examples=["kuntur userprio -all", "kuntur userprio -setfactor ana 500    # give ana a larger share"],
    unsupported="setfl[oor] dur[ation] cancelc[eilinglease] cancelfl[oorlease] cancelfa[ctorlease] "
    "i[nputfile] leg[acy] or[der] groupi[d] deb[ug]",
)

ACTIVE_SECONDS = 86400

_DONE: dict[ShareChange, str] = {
    "setfactor": "The priority factor of {name} was set to {value:f}",
    "setprio": "The priority of {name} was set to {value:f}",
    "setaccum": "The Accumulated Usage of {name} was set to {value:f}",
    "setceiling": "The ceiling of {name} was set to {value:.0f}",
    "setbegin": "The Begin Usage Time of {name} was set to {value:.0f}",
    "setlast": "The Last Usage Time of {name} was set to {value:.0f}",
    "resetusage": "The accumulated usage of {name} was reset",
    "resetall": "The accumulated usage was reset for all users",
    "delete": "The accountant record named {name} was deleted",
}


def main(argv: list[str]) -> int:
    arguments = SYNTAX.parse(argv)
    actions = [flag for flag in arguments.given if flag.name in (*_DONE, "getreslist")]
    if not actions:
        _show(arguments)
    elif arguments.operands or sum(flag.name not in ("pool", "name") for flag in arguments.given) > 1:
        raise SYNTAX.error(f"-{actions[0].name} must be given by itself.")
    elif actions[0].name == "getreslist":
        _list_slots(selecting.chosen_pool(arguments), actions[0].values[0])
    else:
        request = _request(actions[0])
        edited = selecting.chosen_pool(arguments).connection.call("/v1/shares", request, ShareEdited)
        name = printable(request.submitter)
        write([_DONE[request.change].format(name=name, value=request.value), "\n"])
        if edited.is_new:
            advise(f"No job has run for {name} yet. If that is a misspelling, undo this with -delete.")
    return 0


def _request(flag: Given) -> EditShare:
    name, text = (*flag.values, "", "")[:2]
    try:
        value = float(text) if len(flag.values) == 2 else 0.0
    except ValueError:
        value = math.nan
    if not -1 <= value <= 1e15:
        raise SYNTAX.error(f"-{flag.name} cannot be {text!r}. Give a number up to 1e15.")
    (change,) = (each for each in get_args(ShareChange) if each == flag.name)
    return EditShare(change, name, value)


def _show(arguments: Arguments) -> None:
    for_scripts = listing.requested(arguments, of_jobs=False)
    wanted = engine.parse(selecting.all_of(arguments.values("constraint")) or "true")
    width, since = listing.line_width(arguments, fit_terminal=False), _active_from(arguments)
    shares = selecting.chosen_pool(arguments).connection.call("/v1/shares", None, Shares)
    since = shares.time - ACTIVE_SECONDS if since is None else since
    ads = [Record.of_machine(ad) for ad in shares.ads]
    if arguments.has("grouprollup"):
        ads = share_table.rolled_up(ads)
    ads = [
        ad for ad in ads if engine.is_true(engine.evaluate(wanted, ad)) and _is_shown(ad, arguments, since)
    ]
    for name in arguments.operands:
        if not any(_is_named(ad, [name]) for ad in ads):
            advise(f"There is no submitter {printable(name)} to show. `kuntur userprio -allusers` lists all.")
    if for_scripts:
        write(for_scripts.render(ads))
    else:
        write(tables.clipped(share_table.report(ads, arguments, shares.time, since), width))


def _is_shown(ad: Record, arguments: Arguments, since: float) -> bool:
    if arguments.operands:
        return _is_named(ad, arguments.operands)
    is_active = (
        ad.number("Requested") > 0 or max(ad.number("LastUsageTime"), ad.number("BeginUsageTime")) >= since
    )
    return is_active or ad.is_true("IsAccountingGroup")


def _is_named(ad: Record, names: list[str]) -> bool:
    return ad.string("Name") in names or ad.string("Name").rpartition("@")[0] in names


def _active_from(arguments: Arguments) -> float | None:
    if not (words := arguments.values("activefrom")[-3:]):
        return 0.0 if arguments.has("allusers") else None
    try:
        month, day, year = map(int, words)
        return time.mktime(date(year, month, day).timetuple())
    except (ValueError, OverflowError):
        raise SYNTAX.error("-activefrom needs a date as three numbers, such as 12 31 2026.") from None


def _list_slots(pool: Pool, submitter: str) -> None:
    names = (submitter, submitter.rpartition("@")[0])
    slots = map(Record.of_machine, pool.machines("DynamicSlot =?= true"))
    rows = [
        [
            slot.string("Name"),
            share_table.moment(slot.number("JobStart")),
            str(slot.integer("TotalJobRunTime")),
        ]
        for slot in slots
        if (slot.string("AccountingGroup") or slot.string("RemoteOwner")) in names
    ]
    headings = [
        tables.Heading("Resource Name", 30),
        tables.Heading("Start Time"),
        tables.Heading("Match Time"),
    ]
    write([*tables.table(headings, rows), f"Number of Resources Used: {len(rows)}\n"])
