"""`kuntur status`."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kuntur.classad import engine
from kuntur.cli import listing, machine_tables, selecting, tables
from kuntur.cli.flags import Arguments, Flag, Syntax
from kuntur.cli.records import Record
from kuntur.cli.terminal import advise, printable, write
from kuntur.client.pool import Pool
from kuntur.errors import KunturError
from kuntur.protocol.jobs import Ad

SYNTAX = Syntax(
    "status",
    "[MACHINE | SLOT]...",
    "Lists the pool's slots: for each machine what is still free, and a slot for each running job.",
    flags=[
        Flag("av[ail]", "", "Show the slots that can take a job"),
        Flag("cl[aimed] r[un]", "", "Show the slots that are running a job, and for whom"),
        Flag("com[pact]", "", "Show a line for each machine"),
        Flag("gpu[s]", "", "Show the slots that have GPUs, and what kind"),
        Flag("t[otal] totals", "", "Show only the totals"),
        Flag("sl[ots] star[td]", "", "Show slots (the default)"),
        Flag("m[aster]", "", "Show each machine's worker, under the machine's name"),
        selecting.CONSTRAINT,
        Flag("li[mit]", "N", "Show at most N slots"),
        *listing.FLAGS,
        selecting.POOL,
        selecting.NAME,
    ],
    examples=[
        "kuntur status -compact",
        "kuntur status -avail -af:h Machine Cpus Memory    # what is free?",
    ],
    unsupported="sc[hedd] subm[itters] col[lector] ne[gotiator] an[y] se[rver] stat[e] "
    "ab[sent] of[fline] so[rt] dir[ect] targ[et] ad[s] pr[int-format] de[bug] ver[sion]",
)

_AVAILABLE = 'State == "Unclaimed" && Cpus > 0 && Memory > 0'
_CLAIMED = 'State == "Claimed"'
_IS_MACHINE = "DynamicSlot =!= true"
_HAS_GPUS = "GPUs > 0 || (PartitionableSlot =?= true && TotalGPUs > 0)"
_HAS_CLAIMS = 'State == "Claimed" || NumDynamicSlots > 0'
# A master's ad describes the machine and none of its slots.
_MASTER_PREFIXES = ("Arch", "Condor", "Detected", "Machine", "MyAddress", "MyCurrentTime", "OpSys", "Total")


def main(argv: list[str]) -> int:
    arguments = SYNTAX.parse(argv)
    for_scripts = listing.requested(arguments, of_jobs=False)
    if for_scripts and arguments.has("total"):
        raise SYNTAX.error("-total prints no slots, so it cannot be given a way to print them.")
    is_master = arguments.has("master")
    if is_master and arguments.has("avail", "claimed", "compact", "gpus", "total"):
        raise SYNTAX.error(
            "-master lists no slots, so it excludes -avail, -claimed, -compact, -gpus and -total."
        )
    constraint, limit = _constraint(arguments), selecting.limit(arguments)
    width = listing.line_width(arguments, fit_terminal=False)
    pool = selecting.chosen_pool(arguments)

    fetch = _masters if is_master else _slots
    slots = fetch(pool, constraint)
    is_compact = arguments.has("compact") and not for_scripts
    everything = fetch(pool, None) if constraint and (arguments.operands or is_compact) else slots
    for name in arguments.operands:
        if not _named(everything, [name]):
            raise KunturError(f"The pool has no machine or slot {name!r}. `kuntur status` lists them.")
    slots = (_named(slots, arguments.operands) if arguments.operands else slots)[:limit]

    if for_scripts:
        write(for_scripts.render(slots))
    elif slots:
        write(tables.clipped(report(arguments, slots, everything), width))
    elif not everything and not constraint:
        advise("No machine has joined the pool.")
    for slot in slots:
        if reason := slot.string("SetAsideReason"):
            advise(printable(f"{slot.string('Machine')} is set aside: {reason}"))
    return 0


def report(arguments: Arguments, slots: Sequence[Record], everything: Sequence[Record]) -> Iterator[str]:
    """The table of `slots` and its summary. `everything` holds the machines' dynamic slots too."""
    if arguments.has("master"):
        body, summary = machine_tables.master_table(slots, time.time()), iter(list[str]())
    elif arguments.has("compact"):
        children: dict[str, list[Record]] = defaultdict(list)
        for slot in everything:
            if slot.is_true("DynamicSlot"):
                children[_host(slot)].append(slot)
        machines = [(slot, children[_host(slot)]) for slot in slots]
        # A machine with nothing left counts only through its jobs' slots.
        counted = [slot for slot, carved in machines if not carved or slot.number("Cpus")]
        counted += [child for _, carved in machines for child in carved]
        body = machine_tables.compact_table(machines)
        summary = machine_tables.state_summary(counted, machine_tables.short_platform)
    elif arguments.has("gpus"):
        body, summary = machine_tables.gpu_table(slots), machine_tables.state_summary(slots)
    elif arguments.last("avail", "claimed") == "claimed":
        body, summary = machine_tables.claimed_table(slots), machine_tables.claimed_summary(slots)
    else:
        body, summary = machine_tables.slot_table(slots, time.time()), machine_tables.state_summary(slots)
    if not arguments.has("total"):
        yield from body
    yield from summary


def _constraint(arguments: Arguments) -> str | None:
    is_compact = arguments.has("compact")
    states = {"avail": _AVAILABLE, "claimed": _HAS_CLAIMS if is_compact else _CLAIMED}
    implied = [states[state]] if (state := arguments.last(*states)) else []
    implied += [_HAS_GPUS] if arguments.has("gpus") else []
    return selecting.all_of(
        [*arguments.values("constraint"), *implied, *([_IS_MACHINE] if is_compact else [])]
    )


def _slots(pool: Pool, constraint: str | None) -> list[Record]:
    return sorted(map(Record.of_machine, pool.machines(constraint)), key=_host)


def _masters(pool: Pool, constraint: str | None) -> list[Record]:
    wanted = engine.parse(constraint or "true")
    masters = (Record.of_machine(_master_ad(slot)) for slot in pool.machines(_IS_MACHINE))
    return sorted((ad for ad in masters if engine.is_true(engine.evaluate(wanted, ad))), key=_host)


def _master_ad(slot: Ad) -> Ad:
    return {name: text for name, text in slot.items() if name.startswith(_MASTER_PREFIXES)} | {
        "MyType": '"DaemonMaster"',
        "Name": slot["Machine"],
        "DaemonStartTime": slot["EnteredCurrentState"],
    }


def _host(slot: Record) -> str:
    """What a machine's slots have in common: `slot1_2@node7` is on `node7`."""
    return slot.string("Name").partition("@")[2] or slot.string("Machine")


def _named(slots: Sequence[Record], names: Sequence[str]) -> list[Record]:
    wanted = {name.lower() for name in names}
    return [slot for slot in slots if not wanted.isdisjoint(map(str.lower, _names(slot)))]


def _names(slot: Record) -> tuple[str, ...]:
    machine = slot.string("Machine")
    return slot.string("Name"), _host(slot), machine, machine.partition(".")[0]
