"""Reads from a job log's text the attributes that HTCondor gives each event."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime

from kuntur.classad import ClassAd, ClassAdException, parseOne
from kuntur.htcondor.enums import FileTransferEventType
from kuntur.htcondor.enums import JobEventType as Type
from kuntur.joblog.reader import LoggedEvent

Attributes = dict[str, object]
_Reader = Callable[[str], Attributes]

# The others are their JobEventType's name in camel case.
_TYPE_NAMES = {
    Type.IMAGE_SIZE: "JobImageSize",
    Type.JOB_RELEASED: "JobRelease",
}
_INTEGERS = re.compile(r".*Code|Node|Size|MemoryUsage|.*SetSize|NumberOfPIDs|ReturnValue|.*BySignal|.*Delay")
_USAGE = re.compile(r"^\s*(Usr .*?)  -  (Run|Total) (Remote|Local) Usage$", re.MULTILINE)
_BYTES = re.compile(r"^\s*([0-9]+)  -  (?:Run|(Total)) Bytes (Sent|Received) By", re.MULTILINE)
_TABLE = re.compile(r"^(\tPartitionable Resources .*)\n((?:\t   .*\n)*)", re.MULTILINE)
_PROPERTY = re.compile(r"^\t(\w+ = .*)$", re.MULTILINE)
_COLUMNS = {"Usage": "{}Usage", "Request": "Request{}", "Allocated": "{}", "Assigned": "Assigned{}"}
_CODES = r"^\tCode (?P<HoldReasonCode>-?\d+) Subcode (?P<HoldReasonSubCode>-?\d+)"
_DAG_NODE = "DAG Node: "
_REASON = r"\A.*\n\t(?P<Reason>.+)"


def attributes(event: LoggedEvent, when: datetime) -> ClassAd:
    kind = Type(event.code)
    found: Attributes = {
        "MyType": f"{_TYPE_NAMES.get(kind) or kind.name.title().replace('_', '')}Event",
        "EventTypeNumber": event.code,
        "EventTime": when.isoformat(timespec="milliseconds" if when.microsecond else "seconds").replace(
            "+00:00", "Z"
        ),
        "Cluster": event.cluster,
        "Proc": event.proc,
        "Subproc": event.node,
    }
    found = {name: value for name, value in found.items() if value != -1}
    body = event.text.partition(f"{event.timestamp} ")[2].replace("\r\n", "\n").replace("\0", "")
    for reader in _READERS.get(kind, ()):
        found |= reader(body)
    return ClassAd(found)


def _fields(*patterns: str) -> _Reader:
    """Each named group that matches is an attribute."""
    compiled = [re.compile(pattern, re.MULTILINE) for pattern in patterns]

    def read(body: str) -> Attributes:
        matches = (match for pattern in compiled if (match := pattern.search(body)))
        texts = {name: text for match in matches for name, text in match.groupdict().items() if text}
        return {name: int(text[:18]) if _INTEGERS.fullmatch(name) else text for name, text in texts.items()}

    return read


def _fixed(**values: object) -> _Reader:
    return lambda body: values


def _notes(body: str) -> Attributes:
    found: Attributes = {}
    names = ["LogNotes", "UserNotes"]
    for line in map(str.strip, body.split("\n")[1:-1]):
        if line.startswith("[") and (notes := _ad(line)) is not None:
            found["StructuredNotes"] = notes
            if "DAGNodeName" in notes:
                found.setdefault("LogNotes", f"{_DAG_NODE}{notes['DAGNodeName']}")
        elif names and (name := names.pop(0)) and line:
            found[name] = line
            if line.startswith(_DAG_NODE):
                found.setdefault("StructuredNotes", {"DAGNodeName": line.removeprefix(_DAG_NODE)})
    return found


def _ad(text: str) -> ClassAd | None:
    with suppress(ClassAdException):
        return parseOne(text)
    return None


def _properties(body: str) -> Attributes:
    properties = _ad("\n".join(_PROPERTY.findall(body)))
    return {"ExecuteProps": properties} if properties else {}


_exit_fields = _fields(
    r"^\t\(1\) Normal termination \(return value (?P<ReturnValue>-?\d+)",
    r"^\t\(0\) Abnormal termination \(signal (?P<TerminatedBySignal>\d+)",
    r"^\t\(1\) Corefile in: (?P<CoreFile>.*)",
)


def _exit(body: str) -> Attributes:
    found = _exit_fields(body)
    return {"TerminatedNormally": "ReturnValue" in found, **found}


def _usage(body: str) -> Attributes:
    found: Attributes = {f"{span}{side}Usage": text for text, span, side in _USAGE.findall(body)}
    return found | {f"{total}{way}Bytes": float(size) for size, total, way in _BYTES.findall(body)}


def _resources(body: str) -> Attributes:
    return dict(_cells(table[1], table[2].splitlines())) if (table := _TABLE.search(body)) else {}


def _cells(header: str, rows: list[str]) -> Iterator[tuple[str, object]]:
    """Cells may be blank, so a column is known by where its heading ends."""
    ends = {title: header.index(title) + len(title) for title in _COLUMNS if title in header}
    for row in rows:
        name, start = row.split()[0], row.find(":") + 1
        for title, end in ends.items():
            text, start = row[start : None if title == "Assigned" else end].strip(), end
            if text and (cell := _ad(f"Value = {text}")):
                yield _COLUMNS[title].format(name), cell["Value"]


def _eviction(body: str) -> Attributes:
    return {
        "Checkpointed": "\t(1) Job was checkpointed" in body,
        "TerminatedAndRequeued": "\t(0) Job terminated and was requeued" in body,
    }


def _information(body: str) -> Attributes:
    """The lines repeat the type and time of the event that set this one off."""
    listed = _ad(body.partition("\n")[2]) or ClassAd()
    return {name: listed.lookup(name) for name in listed if name not in ("MyType", "EventTime")}


def _transfer(body: str) -> Attributes:
    headline = body.partition("\n")[0]
    stage = {"Started": "STARTED", "Finished": "FINISHED"}.get(headline.partition(" ")[0], "QUEUED")
    return {"Type": FileTransferEventType[f"{'OUT' if 'output' in headline else 'IN'}_{stage}"].value}


_starting = _fields(r"\A.* on host: (?P<ExecuteHost>.*)", r"^\tSlotName: (?P<SlotName>.*)")
_node = _fields(r"\ANode (?P<Node>\d+)")

_READERS: dict[Type, list[_Reader]] = {
    Type.SUBMIT: [_fields(r"\A.*? from host: (?P<SubmitHost>.*)"), _notes],
    Type.EXECUTE: [_starting, _properties],
    Type.JOB_EVICTED: [
        _eviction,
        _exit,
        _usage,
        _fields(
            r"\A.*? Code (?P<ReasonCode>\d+) Subcode (?P<ReasonSubCode>-?\d+)",
            r"Received By Job\n(?:\t\([01]\) .*\n)*+\t(?!Partitionable Resources)(?:Reason: )?(?P<Reason>.+)",
        ),
    ],
    Type.JOB_TERMINATED: [_exit, _usage, _resources],
    Type.IMAGE_SIZE: [
        _fields(
            r"\A.*: (?P<Size>\d+)",
            *(
                rf"^\t(?P<{name}>\d+)  -  {name}"
                for name in ("MemoryUsage", "ResidentSetSize", "ProportionalSetSize")
            ),
        )
    ],
    Type.SHADOW_EXCEPTION: [_fields(r"\A.*\n\t(?P<Message>.+)"), _usage],
    Type.GENERIC: [_fields(r"\A(?P<Info>.+)")],
    Type.JOB_ABORTED: [_fields(_REASON)],
    Type.JOB_SUSPENDED: [_fields(r"suspended: (?P<NumberOfPIDs>\d+)")],
    Type.JOB_HELD: [_fields(r"\A.*\n\t(?!Reason unspecified$)(?P<HoldReason>.+)", rf"\A.*\n.*\n{_CODES}")],
    Type.JOB_RELEASED: [_fields(_REASON)],
    Type.NODE_EXECUTE: [_node, _starting, _properties],
    Type.NODE_TERMINATED: [_fixed(ReturnValue=-1, TerminatedBySignal=-1), _node, _exit, _usage, _resources],
    Type.POST_SCRIPT_TERMINATED: [_exit, _fields(r"^    DAG Node: (?P<DAGNodeName>.+)")],
    Type.REMOTE_ERROR: [
        _fields(
            r"\A\w+ from (?P<Daemon>\S+) on (?P<ExecuteHost>.*):$",
            r"\A.*\n\t(?!Code \d+ Subcode)(?P<ErrorMsg>.+)",
            _CODES,
        ),
        lambda body: {"CriticalError": 0} if body.startswith("Warning") else {},
    ],
    Type.JOB_DISCONNECTED: [
        _fixed(EventDescription="Job disconnected, attempting to reconnect"),
        _fields(
            r"\A.*\n    (?P<DisconnectReason>.+)",
            r"^    Trying to reconnect to (?P<StartdName>\S+) (?P<StartdAddr>.+)",
        ),
    ],
    Type.JOB_RECONNECTED: [
        _fixed(EventDescription="Job reconnected"),
        _fields(
            r"\AJob reconnected to (?P<StartdName>.+)",
            r"^    startd address: (?P<StartdAddr>.+)",
            r"^    starter address: (?P<StarterAddr>.+)",
        ),
    ],
    Type.JOB_RECONNECT_FAILED: [
        _fixed(EventDescription="Job reconnect impossible: rescheduling job"),
        _fields(r"\A.*\n    (?P<Reason>.+)\n    Can not reconnect to (?P<StartdName>[^,]+)"),
    ],
    Type.JOB_AD_INFORMATION: [_information],
    Type.ATTRIBUTE_UPDATE: [
        _fields(r"\A\w+ job attribute (?P<Attribute>\S+)(?: from .*?)? to (?P<Value>.+)")
    ],
    Type.CLUSTER_SUBMIT: [_fields(r"\A.*? from host: (?P<SubmitHost>.*)")],
    Type.FILE_TRANSFER: [
        _transfer,
        _fields(
            r"^\tTransferring to host: (?P<Host>.+)", r"^\tSeconds spent in queue: (?P<QueueingDelay>\d+)"
        ),
    ],
}
