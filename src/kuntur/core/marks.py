"""Notes, for a job's timeline, what its span would otherwise forget. Most jobs have nothing of the kind."""

from kuntur.protocol import joblog
from kuntur.protocol.jobs import Status
from kuntur.protocol.records import Mark, MarkKind, Span

# Of checkpoints, and of all else, so that neither pushes the other out.
MARKS_KEPT = 20
REASON_LENGTH_MAX = 200

_KINDS: dict[type, MarkKind] = {
    joblog.JobDisconnected: "disconnected",
    joblog.JobReconnected: "reconnected",
    joblog.JobSuspended: "suspended",
    joblog.JobUnsuspended: "continued",
    joblog.JobHeld: "held",
    joblog.JobReleased: "released",
}


def note_event(span: Span, event: joblog.AnyEvent, wall: float) -> bool:
    """Returns whether the span has changed. One that is on its way to the history never does."""
    if (kind := _KINDS.get(type(event))) is None or span.status in (Status.REMOVED, Status.COMPLETED):
        return False
    note(span, Mark(int(wall), kind, getattr(event, "reason", "")[:REASON_LENGTH_MAX]))
    return True


def note(span: Span, mark: Mark) -> None:
    """The nodes of a gang that meet the same fate at once leave one mark."""
    if span.marks and (span.marks[-1].time, span.marks[-1].kind) == (mark.time, mark.kind):
        return
    like = [each for each in span.marks if (each.kind == "checkpoint") == (mark.kind == "checkpoint")]
    oldest = like[0] if len(like) >= MARKS_KEPT else None
    span.marks = (*(each for each in span.marks if each is not oldest), mark)
