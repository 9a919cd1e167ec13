"""Entries as the text that HTCondor writes to a job event log, byte for byte.

The text depends on the entry alone, not on the clock or the time zone, so a writer that was cut off can
render the entry again and go on from the middle of it.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from kuntur.protocol import joblog
from kuntur.protocol.joblog import CpuTime, Entry, Exit, RunReport

# HTCondor's limit for a note. Its readers and others' keep a line in memory whole.
TEXT_LENGTH_MAX = 8191

# Control characters, and the others at which `str.splitlines` breaks a line.
_BREAKS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_THREE_DIGITS = [b"%03d" % number for number in range(1000)]
_TABLE_TITLE = "Partitionable Resources"
_LABELS = {
    "Disk": "Disk (KB)",
    "Memory": "Memory (MB)",
    "TimeExecute": "TimeExecute (s)",
    "TimeSlotBusy": "TimeSlotBusy (s)",
}
_NO_CPU = "Usr 0 00:00:00, Sys 0 00:00:00"

# A resource's name, request and allocation.
_Row = tuple[str, int | None, int | None]


def render(entry: Entry) -> Iterator[bytes]:
    """Yields the whole event of each of the entry's jobs."""
    code, describe = _EVENTS[type(entry.event)]
    text = f"{_timestamp(entry.time + entry.utc_offset)} {describe(entry.event)}...\n"
    before = b"%03d (%03d." % (code, entry.cluster)
    after = b".%03d) " % entry.node + text.encode(errors="backslashreplace")
    for proc in range(entry.first, entry.first + entry.count):
        # Formatting a number costs more than all the rest, so its last three digits are looked up.
        if proc == entry.first or proc % 1000 == 0:
            thousands = b"%b%d" % (before, proc // 1000) if proc >= 1000 else before
        yield thousands + _THREE_DIGITS[proc % 1000] + after


def _line(text: str) -> str:
    """Others' text, made safe: it stays on its line, which never begins with it."""
    return (text if text.isprintable() else _BREAKS.sub(" ", text))[:TEXT_LENGTH_MAX]


def _optional(prefix: str, text: str) -> str:
    return f"{prefix}{_line(text)}\n" if text else ""


@lru_cache(maxsize=16)
def _timestamp(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))


@lru_cache(maxsize=256)
def _duration(seconds: int) -> str:
    return f"{seconds // 86400} {seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _cpu(cpu: CpuTime) -> str:
    return f"Usr {_duration(int(cpu.user))}, Sys {_duration(int(cpu.system))}"


def _exit(exit: Exit) -> str:
    if not exit.by_signal:
        return f"\t(1) Normal termination (return value {exit.code})\n"
    core = "(1) Corefile in: core" if exit.core_dumped else "(0) No core file"
    return f"\t(0) Abnormal termination (signal {exit.code})\n\t{core}\n"


def _resource_table(report: RunReport) -> str:
    if not report.resources:
        return ""
    usages = [row.usage for row in report.resources]
    if report.executing_seconds is not None:
        usages.append(report.executing_seconds)
    usages.append(report.busy_seconds)
    # Whole numbers line up with the decimal point of any fraction.
    whole = "%d   " if [usage for usage in usages if usage and usage % 1] else "%d"
    cells = ["" if usage is None else ("%.2f" if usage % 1 else whole) % usage for usage in usages]
    rows = tuple([(row.name, row.request, row.allocated) for row in report.resources])
    template = _table_template(rows, report.executing_seconds is not None, max(8, *map(len, cells)))
    return template % tuple(cells)


@lru_cache(maxsize=256)
def _table_template(resources: tuple[_Row, ...], executed: bool, usage_width: int) -> str:
    """The table with a `%s` for each usage, which is all that differs among the jobs of a sweep.

    Readers find the columns by the header's positions, so a wide value widens its whole column.
    """
    times = ["TimeExecute", "TimeSlotBusy"] if executed else ["TimeSlotBusy"]
    rows = [
        (_LABELS.get(name) or _line(name), *("" if n is None else str(n) for n in amounts))
        for name, *amounts in (*resources, *((name, None, None) for name in times))
    ]
    names, requests, allocations = (max(map(len, column)) for column in zip(*rows, strict=True))

    def line(label: str, usage: str, request: str, allocated: str) -> str:
        label = label.ljust(max(names + 3, len(_TABLE_TITLE))).replace("%", "%%")
        return f"\t{label} : {usage} {request:>{max(requests, 8)}} {allocated:>{max(allocations, 9)}} \n"

    header = line(_TABLE_TITLE, "Usage".rjust(usage_width), "Request", "Allocated")
    return header + "".join(line(f"   {name}", f"%{usage_width}s", *amounts) for name, *amounts in rows)


def _submitted(event: joblog.JobSubmitted) -> str:
    notes = _optional("    ", event.log_notes) + _optional("    ", event.user_notes)
    return f"Job submitted from host: {_line(event.address)}\n{notes}"


def _executing(event: joblog.JobExecuting) -> str:
    properties = {_line(name): str(amount) for name, amount in event.provisioned.items()}
    if event.scratch:
        properties["CondorScratchDir"] = '"' + _line(event.scratch).replace('"', '\\"') + '"'
    return (
        f"Job executing on host: {_line(event.address)}\n"
        + _optional("\tSlotName: ", event.slot)
        + "".join([f"\t{name} = {properties[name]}\n" for name in sorted(properties, key=str.lower)])
    )


def _remark(event: joblog.Remark) -> str:
    text = _line(event.text)
    # HTCondor's reader takes three dots after the header for the end of the event.
    return f'"{text}"\n' if text.strip() == "..." else f"{text}\n"


def _evicted(event: joblog.JobEvicted) -> str:
    report, reason = event.report, _optional("\t", event.reason)
    usage = (
        f"\t\t{_cpu(report.cpu)}  -  Run Remote Usage\n"
        f"\t\t{_NO_CPU}  -  Run Local Usage\n"
        f"\t{report.bytes_sent}  -  Run Bytes Sent By Job\n"
        f"\t{report.bytes_received}  -  Run Bytes Received By Job\n"
    )
    if event.exit is None:
        return f"Job was evicted.\n\t(0) CPU times\n{usage}{reason}{_resource_table(report)}"
    return f"Job was evicted.\n\t(0) Job terminated and was requeued\n{usage}{_exit(event.exit)}{reason}"


def _terminated(event: joblog.JobTerminated) -> str:
    report, exit = event.report, event.exit
    return (
        f"Job terminated.\n{_exit(exit)}"
        f"\t\t{_cpu(report.cpu)}  -  Run Remote Usage\n"
        f"\t\t{_NO_CPU}  -  Run Local Usage\n"
        f"\t\t{_cpu(event.total_cpu)}  -  Total Remote Usage\n"
        f"\t\t{_NO_CPU}  -  Total Local Usage\n"
        f"\t{report.bytes_sent}  -  Run Bytes Sent By Job\n"
        f"\t{report.bytes_received}  -  Run Bytes Received By Job\n"
        f"\t{event.total_bytes_sent}  -  Total Bytes Sent By Job\n"
        f"\t{event.total_bytes_received}  -  Total Bytes Received By Job\n"
        f"{_resource_table(report)}\n"
        f"\tJob terminated of its own accord at {_timestamp(event.ended_at).replace(' ', 'T')}Z"
        f" with {'signal' if exit.by_signal else 'exit-code'} {exit.code}.\n"
    )


def _node_terminated(event: joblog.NodeTerminated) -> str:
    usages = (
        f"\t\t{_cpu(event.cpu)}  -  {span} Remote Usage\n\t\t{_NO_CPU}  -  {span} Local Usage\n"
        for span in ("Run", "Total")
    )
    sizes = (
        f"\t{event.bytes_sent}  -  {span} Bytes Sent By Node\n"
        f"\t{event.bytes_received}  -  {span} Bytes Received By Node\n"
        for span in ("Run", "Total")
    )
    return "".join([f"Node {event.node} terminated.\n", _exit(event.exit), *usages, *sizes])


def _image_size_updated(event: joblog.ImageSizeUpdated) -> str:
    return (
        f"Image size of job updated: {event.image_kib}\n"
        f"\t{event.memory_mib}  -  MemoryUsage of job (MB)\n"
        f"\t{event.resident_kib}  -  ResidentSetSize of job (KB)\n"
    )


def _aborted(event: joblog.JobAborted) -> str:
    return "Job was aborted.\n" + _optional("\t", event.reason)


def _held(event: joblog.JobHeld) -> str:
    reason = _line(event.reason) or "Reason unspecified"
    return f"Job was held.\n\t{reason}\n\tCode {event.code} Subcode {event.subcode}\n"


def _released(event: joblog.JobReleased) -> str:
    return "Job was released.\n" + _optional("\t", event.reason)


def _remote_error(event: joblog.RemoteError) -> str:
    codes = f"\tCode {event.code} Subcode {event.subcode}\n" if event.code else ""
    kind = "Warning" if event.is_warning else "Error"
    return f"{kind} from starter on {_line(event.slot)}:\n" + _optional("\t", event.message) + codes


def _attribute_changed(event: joblog.AttributeChanged) -> str:
    return f"Changing job attribute {_line(event.name)} from {_line(event.old)} to {_line(event.new)}\n"


def _disconnected(event: joblog.JobDisconnected) -> str:
    return (
        "Job disconnected, attempting to reconnect\n"
        f"    {_line(event.reason) or 'Reason unspecified'}\n"
        f"    Trying to reconnect to {_line(event.slot)} {_line(event.address)}\n"
    )


def _reconnected(event: joblog.JobReconnected) -> str:
    address = _line(event.address)
    return (
        f"Job reconnected to {_line(event.slot)}\n"
        f"    startd address: {address}\n"
        f"    starter address: {address}\n"
    )


def _reconnect_failed(event: joblog.ReconnectFailed) -> str:
    return (
        "Job reconnection failed\n"
        f"    {_line(event.reason) or 'Reason unspecified'}\n"
        f"    Can not reconnect to {_line(event.slot)}, rescheduling job\n"
    )


def _file_transfer(event: joblog.FileTransfer) -> str:
    stage = "Finished" if event.finished else "Started"
    files = "output" if event.output else "input"
    return f"{stage} transferring {files} files\n" + _optional("\tTransferring to host: ", event.address)


_EVENTS: Mapping[type[joblog.Event], tuple[int, Callable[[Any], str]]] = {
    joblog.JobSubmitted: (0, _submitted),
    joblog.JobExecuting: (1, _executing),
    joblog.JobEvicted: (4, _evicted),
    joblog.JobTerminated: (5, _terminated),
    joblog.ImageSizeUpdated: (6, _image_size_updated),
    joblog.Remark: (8, _remark),
    joblog.JobAborted: (9, _aborted),
    # The scheduler does not learn how many processes a job has.
    joblog.JobSuspended: (10, lambda _: "Job was suspended.\n\tNumber of processes actually suspended: 1\n"),
    joblog.JobUnsuspended: (11, lambda _: "Job was unsuspended.\n"),
    joblog.JobHeld: (12, _held),
    joblog.JobReleased: (13, _released),
    joblog.NodeExecuting: (
        14,
        lambda event: f"Node {event.node}{_executing(event.start).removeprefix('Job')}",
    ),
    joblog.NodeTerminated: (15, _node_terminated),
    joblog.RemoteError: (21, _remote_error),
    joblog.JobDisconnected: (22, _disconnected),
    joblog.JobReconnected: (23, _reconnected),
    joblog.ReconnectFailed: (24, _reconnect_failed),
    joblog.AttributeChanged: (33, _attribute_changed),
    joblog.FileTransfer: (40, _file_transfer),
}
