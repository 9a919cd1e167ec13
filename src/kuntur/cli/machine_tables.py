"""The tables of `kuntur status`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from kuntur.classad import engine
from kuntur.cli.records import Record
from kuntur.cli.tables import Heading, table
from kuntur.cli.terminal import duration, printable

_ARCHITECTURES = {"X86_64": "x64", "INTEL": "x86"}
_ACTIVITY_LETTERS = {"Benchmarking": "e"}
# Each column of the summary, and the state that it counts. Kuntur has no backfill slots.
_SUMMARY = {
    "Owner": "Owner",
    "Claimed": "Claimed",
    "Unclaimed": "Unclaimed",
    "Matched": "Matched",
    "Preempting": "Preempting",
    " Drain": "Drained",
    "Backfill": "Backfill",
    "BkIdle": "BackfillIdle",
}


def slot_table(slots: Sequence[Record], now: float) -> Iterator[str]:
    headings = [
        *(Heading("Name", 18), Heading("OpSys", 10), Heading("Arch", 6), Heading("State", 9)),
        *(Heading("Activity"), Heading("LoadAv", right=True), Heading("Mem", 4, right=True)),
        Heading(" ActvtyTime", right=True),
    ]
    rows = [
        [
            *map(slot.string, ("Name", "OpSys", "Arch", "State", "Activity")),
            f"{slot.number('LoadAvg'):.3f}",
            str(slot.integer("Memory")),
            duration((slot.number("MyCurrentTime") or now) - (slot.number("EnteredCurrentActivity") or now)),
        ]
        for slot in slots
    ]
    return _spaced(table(headings, rows))


def claimed_table(slots: Sequence[Record]) -> Iterator[str]:
    headings = [
        *(Heading("Name", 17), Heading("OpSys", 11), Heading("Arch", 6), Heading("LoadAv", right=True)),
        *(Heading("RemoteUser", 20), Heading("ClientMachine", 16)),
    ]
    rows = [
        [
            *map(slot.string, ("Name", "OpSys", "Arch")),
            f"{slot.number('LoadAvg'):.3f}",
            slot.string("RemoteUser") or slot.string("RemoteOwner") or "[???]",
            slot.string("ClientMachine") or "[???]",
        ]
        for slot in slots
    ]
    return _spaced(table(headings, rows))


def gpu_table(slots: Sequence[Record]) -> Iterator[str]:
    headings = [Heading("Name"), Heading("ST"), Heading("User"), Heading("GPUs", right=True)]
    headings += map(Heading, ("GPU-Memory", "Capability", "GPU-Name"))
    rows = [
        [
            *(
                slot.string("Name"),
                _state_code(slot),
                slot.string("RemoteUser") or "_",
                str(slot.integer("GPUs")),
            ),
            _of_gpus(slot, "GlobalMemoryMb", lambda mib: f"{mib / 1024:.1f} GB"),
            _of_gpus(slot, "Capability"),
            _of_gpus(slot, "DeviceName"),
        ]
        for slot in slots
    ]
    return _spaced(table(headings, rows))


def _of_gpus(slot: Record, name: str, show_number: Callable[[float], str] = str) -> str:
    """The values of a property among the slot's GPUs, or else the one that all of its machine's have."""
    found = engine.evaluate(engine.parse(f"evalInEachContext({name}, AvailableGPUs)"), slot)
    given = list(found.members()) if isinstance(found, engine.ListValue) else []
    texts = (
        value if isinstance(value, str) else show_number(value)
        for value in given or [slot.value(f"GPUs_{name}")]
        if isinstance(value, str | int | float)
    )
    return ",".join(dict.fromkeys(texts)) or "_"


def master_table(masters: Sequence[Record], now: float) -> Iterator[str]:
    headings = [
        *(Heading("Name", 18), Heading("Version"), Heading("Cpus", right=True)),
        *(Heading("Memory", right=True), Heading("Uptime", right=True)),
    ]
    rows = [
        [
            master.string("Name"),
            "".join(master.string("CondorVersion").split()[1:2]),
            str(master.integer("TotalCpus")),
            f"{master.number('TotalMemory') / 1024:.1f} GB",
            duration((master.number("MyCurrentTime") or now) - master.number("DaemonStartTime")),
        ]
        for master in masters
    ]
    return _spaced(table(headings, rows))


def compact_table(machines: Sequence[tuple[Record, Sequence[Record]]]) -> Iterator[str]:
    """`machines` pairs each partitionable slot with the dynamic slots carved from it."""
    numbers = ("Slots", "Cpus", "Gpus", " TotalGb", "FreCpu", " FreeGb ", "CpuLoad")
    headings = [
        *(Heading("Machine", 12), Heading("Platform", 12)),
        *(Heading(title, right=True) for title in numbers),
        *(Heading("ST"), Heading("Jobs/Min", right=True), Heading("MaxSlotGb", right=True)),
    ]
    return _spaced(table(headings, [_compact_row(machine, children) for machine, children in machines]))


def _compact_row(machine: Record, children: Sequence[Record]) -> list[str]:
    cpus, has_starts = machine.number("TotalCpus"), machine.text("RecentJobStarts") is not None
    return [
        machine.string("Machine"),
        short_platform(machine),
        str(len(children)),
        str(int(cpus)),
        str(machine.integer("TotalGPUs")),
        f"{machine.number('TotalMemory') / 1024:.2f}",
        str(machine.integer("Cpus")),
        f"{machine.number('Memory') / 1024:.2f}",
        f"{machine.number('TotalLoadAvg') / (cpus or 1):.2f}",
        max(map(_state_code, children or [machine])),
        f"{machine.number('RecentJobStarts') / 20:.2f}" if has_starts else "_",
        f"{max(child.number('Memory') for child in children) / 1024:.2f}" if children else "*",
    ]


def _state_code(slot: Record) -> str:
    activity = slot.string("Activity")
    return slot.string("State")[:1] + _ACTIVITY_LETTERS.get(activity, activity[:1].lower())


def platform(slot: Record) -> str:
    return f"{slot.string('Arch')}/{slot.string('OpSys')}"


def short_platform(slot: Record) -> str:
    architecture = slot.string("Arch")
    system = slot.string("OpSysAndVer") or slot.string("OpSys")
    return f"{_ARCHITECTURES.get(architecture, architecture)}/{system}"


def state_summary(slots: Sequence[Record], group: Callable[[Record], str] = platform) -> Iterator[str]:
    def counts(members: Sequence[Record]) -> list[str]:
        states = Counter(slot.string("State") for slot in members)
        return [str(len(members)), *(str(states[state]) for state in _SUMMARY.values())]

    return _summary(slots, group, ["Total", *_SUMMARY], counts)


def claimed_summary(slots: Sequence[Record]) -> Iterator[str]:
    def figures(members: Sequence[Record]) -> list[str]:
        speeds = (str(sum(slot.integer(name) for slot in members)) for name in ("Mips", "KFlops"))
        load = sum(slot.number("LoadAvg") for slot in members) / len(members)
        return [str(len(members)), *speeds, f"{load:.3f}"]

    return _summary(slots, platform, ["Machines", "        MIPS", "      KFLOPS", "  AvgLoadAvg"], figures)


def _summary(
    slots: Sequence[Record],
    group: Callable[[Record], str],
    titles: Sequence[str],
    figures: Callable[[Sequence[Record]], list[str]],
) -> Iterator[str]:
    groups: dict[str, list[Record]] = defaultdict(list)
    for slot in slots:
        groups[printable(group(slot))].append(slot)
    rows = [[f"  {name}", *figures(members)] for name, members in sorted(groups.items())]
    headings = [Heading("", 14, right=True), *(Heading(title, right=True) for title in titles)]
    header, *lines, total = table(headings, [*rows, ["Total", *figures(slots)]])
    yield from ("\n", header, "\n", *lines, "\n", total)


def _spaced(lines: Iterator[str]) -> Iterator[str]:
    yield next(lines)
    yield "\n"
    yield from lines
