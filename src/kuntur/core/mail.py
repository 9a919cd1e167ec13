"""Decides who is told what by mail. Letters enter the outbox in the commit of what they tell of."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from kuntur.classad.engine import Scope, TextScope, evaluate_attribute, to_old, value_text
from kuntur.core import values, wording
from kuntur.core.clock import Now
from kuntur.core.job import Job
from kuntur.core.job_attributes import node_outcomes
from kuntur.core.outbox import Outbox
from kuntur.core.queue import Journal, Queue, has_succeeded
from kuntur.protocol import joblog
from kuntur.protocol.jobs import ON_A_MACHINE, Status
from kuntur.protocol.link import HoldCode
from kuntur.protocol.mail import MAILTO, Letter, Postage
from kuntur.protocol.records import Digest, LogKey, Snapshot
from kuntur.units import period

DIGEST_SECONDS = 6 * 3600
# A cluster that has stopped moving is told of after this long, in case policy sets it going again.
QUIET_SECONDS = 60
OUTCOMES_MAX = 20
EXAMPLES_MAX = 10
RECIPIENTS_MAX = 10
ATTRIBUTES_MAX = 50
LINE_LENGTH_MAX = 900
ADDRESS = re.compile(r"[\w][\w.%+=-]{0,63}(?:@[A-Za-z0-9][A-Za-z0-9.-]{0,252})?", re.ASCII)
_TOLD_OF = (joblog.JobTerminated, joblog.JobHeld, joblog.JobAborted, joblog.JobExecuting)


class Notification(IntEnum):
    NEVER = 0
    ALWAYS = 1
    COMPLETE = 2
    ERROR = 3
    START = 4


class MailRules(Struct, frozen=True):
    """Without `postage` no mail is sent. A cluster of over `digest_jobs` jobs gets digests."""

    postage: Postage | None = None
    domain: str = "localhost"
    digest_jobs: int = 10


class _News(NamedTuple):
    outcome: str
    reason: str
    addresses: tuple[str, ...]


def recipients(job: Scope) -> list[str]:
    return values.string(job, "notifyuser").replace(",", " ").split()


def warnings(attributes: Iterable[tuple[str, list[str]]], rules: MailRules) -> Iterator[str]:
    asks, bad = False, None
    for name, texts in attributes:
        if name.lower() == "jobnotification":
            asks |= any(text not in ("", "0") for text in texts)
        elif name.lower() == "notifyuser":
            listed = (word for text in texts[:1000] for word in recipients(TextScope({name: text or '""'})))
            bad = bad or next((word for word in listed if not ADDRESS.fullmatch(word)), None)
    if asks and rules.postage is None:
        yield "the pool has no way to send mail, so there will be none. Its admin can set SMTP_SERVER."
    elif asks and bad:
        yield f"notify_user has {bad[:80]!a}, which is no address and gets no mail. Write name@example.org."


def _news(job: Job, event: joblog.AnyEvent, rules: MailRules) -> _News | None:
    wish, reason = values.whole(job, "jobnotification"), ""
    if isinstance(event, joblog.JobTerminated):
        outcome, wishes = wording.outcome(event.exit), [Notification.ALWAYS, Notification.COMPLETE]
        wishes += [] if has_succeeded(job) else [Notification.ERROR]
        if job.span.gang and any(end.node for end in job.span.gang.failures):
            outcome += ", but other nodes failed"
    elif isinstance(event, joblog.JobHeld):
        outcome, reason = f"was held (code {event.code})", event.reason
        wishes = [Notification.ALWAYS] + [Notification.ERROR] * (event.code != HoldCode.USER_REQUEST)
    elif isinstance(event, joblog.JobAborted):
        outcome, reason, wishes = "was removed", event.reason, [Notification.ALWAYS]
    else:
        outcome, wishes = "started", [Notification.START] * (job.span.starts == 1)
    if wish not in wishes:
        return None
    names = [word for word in recipients(job) or [job.cluster.owner] if ADDRESS.fullmatch(word)]
    addresses = (name if "@" in name else f"{name}@{rules.domain}" for name in names[:RECIPIENTS_MAX])
    return _News(outcome, reason, tuple(dict.fromkeys(addresses)))


class Mailroom:
    def __init__(self, queue: Queue, outbox: Outbox, journal: Journal, snapshot: Snapshot) -> None:
        self._queue = queue
        self._outbox = outbox
        self._journal = journal
        self._counters = snapshot.counters
        self._digests = {(digest.cluster, digest.address): digest for digest in snapshot.digests}

    def on_event(self, job: Job, event: joblog.AnyEvent, rules: MailRules, now: Now) -> None:
        if (
            rules.postage is None
            or not isinstance(event, _TOLD_OF)
            or (job.cluster.is_gang and job.span.start)
        ):
            return
        start, stop = job.span.start, job.span.stop
        while start < stop:
            news, end = job.stretch(start, stop, lambda job: _news(job, event, rules))
            for address in news.addresses if news else ():
                assert news is not None
                # A job that is held and released without end must not send a mail each time.
                is_big = job.cluster.spec.count > rules.digest_jobs and not job.cluster.is_gang
                if is_big or (job.span.hold and job.span.holds > 3):
                    self._add_to_digest(job, range(start, end), address, news, now)
                    continue
                for job.proc in range(start, end):
                    subject = f"Job {job.span.cluster}.{job.proc} {news.outcome}"
                    self._post(job.cluster.owner, address, subject, _letter(job, news, now), now)
            start = end
        job.proc = job.span.start

    def _post(self, owner: str, address: str, subject: str, lines: Iterable[str], now: Now) -> None:
        body = "".join(f"{values.readable(line[:LINE_LENGTH_MAX])}\n" for line in lines)
        letter = Letter(self._counters.entry + 1, int(now.wall), f"[Kuntur] {subject}", body)
        self._outbox.add(LogKey(owner, MAILTO + address.encode()), letter, now)

    def _add_to_digest(self, job: Job, procs: range, address: str, news: _News, now: Now) -> None:
        key = (job.span.cluster, address)
        if (digest := self._digests.get(key)) is None:
            title = values.string(job, "jobbatchname") or posixpath.basename(values.string(job, "cmd"))
            digest = Digest(*key, job.cluster.owner, values.readable(title[:200]), int(now.wall))
        is_known = news.outcome in digest.counts or len(digest.counts) < OUTCOMES_MAX
        outcome = news.outcome if is_known else "ended in another way"
        digest.counts[outcome] = digest.counts.get(outcome, 0) + len(procs)
        examples = digest.examples.setdefault(outcome, [])
        examples += [
            f"{digest.cluster}.{proc}  {news.reason[:300]}".rstrip()
            for proc in procs[: EXAMPLES_MAX - len(examples)]
        ]
        self._digests[key] = self._journal.changes.digests[key] = digest

    def send_digests(self, rules: MailRules, now: Now) -> None:
        for key, digest in list(self._digests.items()):
            is_queued = digest.cluster in self._queue.clusters
            left = {status: self._queue.count(digest.cluster, status) for status in Status if is_queued}
            is_moving = any(left.get(status) for status in (Status.IDLE, Status.REMOVED, *ON_A_MACHINE))
            patience = DIGEST_SECONDS if is_moving else QUIET_SECONDS if left.get(Status.HELD) else 0
            if now.wall >= digest.since + patience:
                self._post(digest.owner, digest.address, _headline(digest), _summary(digest, left, now), now)
                del self._digests[key]
                self._journal.changes.digests[key] = None


def _letter(job: Job, news: _News, now: Now) -> Iterator[str]:
    span, name = job.span, f"{job.span.cluster}.{job.proc}"
    arguments = values.string(job, "arguments") or values.string(job, "args")
    yield f"Job {name} {news.outcome}{': ' if news.reason else '.'}{news.reason}"
    yield ""
    yield f"Command:    {values.string(job, 'cmd')} {arguments}".rstrip()
    yield f"Directory:  {values.string(job, 'iwd')}"
    yield f"Submitted:  {wording.moment(job.cluster.submitted, now)}"
    if slot := job.run.slot_name if job.run else span.last_host:
        yield f"Machine:    {slot}"
    yield from node_outcomes(span.gang) if span.gang else ()
    if span.usage and span.wall_seconds:
        yield f"Run time:   {period(span.wall_seconds)} in {span.runs} run{'s' * (span.runs > 1)}"
        yield f"Used:       {wording.usage(job)}"
    for key in values.string(job, "emailattributes").replace(",", " ").split()[:ATTRIBUTES_MAX]:
        yield f"{key} = {to_old(value_text(evaluate_attribute(key.lower(), job, now=now.wall)))}"
    yield ""
    yield f"For its whole story: kuntur why {name}"


def _headline(digest: Digest) -> str:
    ranked = sorted(digest.counts.items(), key=lambda pair: -pair[1])
    return (
        f"Cluster {digest.cluster}: "
        + ", ".join(wording.of_jobs(count, outcome) for outcome, count in ranked[:3])
        + ", ..." * (len(ranked) > 3)
    )


def _summary(digest: Digest, left: dict[Status, int], now: Now) -> Iterator[str]:
    yield f"Cluster {digest.cluster} ({digest.title}), since {wording.moment(digest.since, now)}:"
    for outcome, count in digest.counts.items():
        examples = digest.examples[outcome]
        yield ""
        yield f"{wording.of_jobs(count, outcome)}:"
        yield from (f"  {example}" for example in examples)
        yield from [f"  and {count - len(examples):,} more"] * (count > len(examples))
    queued = ", ".join(f"{count:,} {status.name.lower()}" for status, count in left.items() if count)
    yield ""
    yield f"Still in the queue: {queued}." if queued else "None of its jobs is left in the queue."
    yield f"For more: kuntur why {digest.cluster}"
