"""Judges a job by its own policy expressions and the pool's, in HTCondor's order. Changes nothing."""

import re
from enum import Enum
from typing import NamedTuple

from msgspec import Struct

from kuntur.classad.engine import (
    Expr,
    ExpressionError,
    Scope,
    evaluate,
    evaluate_attribute,
    is_true,
    parse,
    references,
    to_old,
    value_text,
)
from kuntur.core import values
from kuntur.core.job import PLAIN_LITERAL, Job, Scalar
from kuntur.core.job_attributes import KEPT_KEYS
from kuntur.protocol.jobs import ON_A_MACHINE, Ad, Status
from kuntur.protocol.link import Hold, HoldCode, VacateCode

REASON_LENGTH_MAX = 4000
# A job that is held as soon as it is released would otherwise go round hundreds of times a second.
PROMPT_RELEASES = 5
RELEASE_PAUSE_SECONDS_MAX = 60
_WALL_CLOCK = "remotewallclocktime"
_STEP = re.compile(r"(REQUIREMENTS|SET|EVALSET) (?:(?<=SET )(\w+) )?(.+)", re.DOTALL)


class Deed(Enum):
    HOLD = "hold"
    RELEASE = "release"
    REMOVE = "remove"
    VACATE = "vacate"
    REQUEUE = "requeue"
    LET_GO = "let go"


class Verdict(NamedTuple):
    deed: Deed
    why: Hold


class SystemRule(Struct, frozen=True):
    """A SYSTEM_ knob, with its _REASON and _SUBCODE, as ClassAd text."""

    knob: str
    condition: str
    reason: str | None = None
    subcode: str | None = None


class PolicyRules(Struct, frozen=True):
    """`system` is keyed by the job attribute that its rules stand beside."""

    system: dict[str, list[SystemRule]] = {}
    enforce_default_requests: bool = False


_VACATE = ("PeriodicVacate", Deed.VACATE)
_HOLD = ("PeriodicHold", Deed.HOLD)
_RELEASE = ("PeriodicRelease", Deed.RELEASE)
_REMOVE = ("PeriodicRemove", Deed.REMOVE)
_PERIODIC = {
    Status.IDLE: (_HOLD, _REMOVE),
    Status.RUNNING: (_VACATE, _HOLD, _REMOVE),
    Status.SUSPENDED: (_VACATE, _HOLD, _REMOVE),
    Status.HELD: (_RELEASE, _REMOVE),
    Status.COMPLETED: (_REMOVE,),
    Status.REMOVED: (),
}
FINAL = (Status.COMPLETED, Status.REMOVED)
_DURATIONS = frozenset({"allowedjobduration", "allowedexecuteduration"})
PERIODIC_KEYS = _DURATIONS | {"periodicvacate", "periodichold", "periodicrelease", "periodicremove"}
EXIT_KEYS = PERIODIC_KEYS | {"onexithold", "onexitremove"}


class _Running:
    """A job's ad with the present run counted in its time, as HTCondor's policy sees it."""

    def __init__(self, job: Job, wall: float) -> None:
        self._job = job
        self._wall = wall

    def lookup(self, key: str) -> Expr | Scalar | None:
        job = self._job
        if key == _WALL_CLOCK and job.run and job.run.may_be_alive:
            return job.span.wall_seconds + self._wall - job.run.began
        return job.lookup(key)


def periodic(job: Job, rules: PolicyRules, wall: float) -> Verdict | None:
    span = job.span
    if job.cluster.is_gang and span.start:
        return None  # The first proc speaks for all.
    if _is_left_in_queue(job) and not stays_in_queue(job, wall):
        return Verdict(Deed.LET_GO, Hold("", 0))
    if span.status in ON_A_MACHINE and (overrun := _overrun(job, wall)):
        return Verdict(Deed.HOLD, overrun)
    for attribute, deed in _PERIODIC[span.status]:
        if deed is Deed.RELEASE and not _may_release(job, wall):
            continue
        if deed is Deed.VACATE and not (job.run and job.run.may_be_alive and job.run.stop_reason is None):
            continue
        if verdict := _first_true(job, rules, attribute, deed, wall):
            return verdict
    return None


def _is_left_in_queue(job: Job) -> bool:
    """Whether nothing but leave_in_queue keeps the job from the history."""
    span = job.span
    if span.status is Status.REMOVED:
        return job.run is None and (span.gang is None or span.gang.ended is not None)
    return span.status is Status.COMPLETED and not job.is_spooled


def will_be_released(job: Job, rules: PolicyRules, wall: float) -> bool:
    verdict = periodic(job, rules, wall + 86400)
    return verdict is not None and verdict.deed is Deed.RELEASE


def _may_release(job: Job, wall: float) -> bool:
    span = job.span
    if span.hold is None or span.hold.code == HoldCode.USER_REQUEST:
        return False
    pause = (
        min(1 << min(span.holds - PROMPT_RELEASES, 10), RELEASE_PAUSE_SECONDS_MAX)
        if span.holds > PROMPT_RELEASES
        else 0
    )
    return not pause or wall >= span.entered + pause


def depends_on_time(job: Job, rules: PolicyRules) -> bool:
    """Whether `periodic` could come to another verdict though nothing happens to the job."""
    span = job.span
    if span.status in ON_A_MACHINE and not _DURATIONS.isdisjoint(job.cluster.keys):
        return True
    if span.status is Status.HELD and span.holds > PROMPT_RELEASES:
        return True
    attributes = [attribute for attribute, _ in _PERIODIC[span.status]]
    texts = [rule.condition for attribute in attributes for rule in rules.system.get(attribute, ())]
    keys = [*map(str.lower, attributes), *(key for text in texts for key in job.referred_to(text))]
    reached = job.closure([*keys, "leavejobinqueue"] if span.status in FINAL else keys)
    if (_WALL_CLOCK in reached and span.status in ON_A_MACHINE) or "stucksince" in reached:
        return True
    if span.count > 1 and any(map(job.varies, reached.keys() - KEPT_KEYS)):
        return True  # Another job's text may read the time though this one's does not.
    return any(
        references(parse(text)).volatile
        for text in (*texts, *reached.values())
        if not PLAIN_LITERAL.fullmatch(text)
    )


def at_exit(job: Job, rules: PolicyRules, wall: float) -> Verdict | None:
    """None if the job is done."""
    for attribute, deed in (_HOLD, _REMOVE, ("OnExitHold", Deed.HOLD)):
        if verdict := _first_true(job, rules, attribute, deed, wall):
            return verdict
    own = [("job attribute", "OnExitRemove", text)] if (text := job.text("onexitremove")) else []
    system = [("system macro", rule.knob, rule.condition) for rule in rules.system.get("OnExitRemove", ())]
    for source, name, condition in (*own, *system):
        # Only a clear no keeps a job: an undefined expression would rerun it for ever.
        if isinstance(value := evaluate(parse(condition), job, now=wall), int | float) and not value:
            return Verdict(Deed.REQUEUE, Hold(_fired(source, name, condition, "FALSE"), VacateCode.REQUEUED))
    return None


def stays_in_queue(job: Job, wall: float) -> bool:
    return is_true(evaluate_attribute("leavejobinqueue", job, now=wall))


def stays_when_removed(job: Job, wall: float) -> bool:
    """Parsl counts on this: it takes a job that has vanished to be running still.

    Jobs of one span that may disagree all stay, until `periodic` has judged each.
    """
    job.varied = False
    return _is_left_in_queue(job) and not job.span.latent and (stays_in_queue(job, wall) or job.varied)


def _first_true(job: Job, rules: PolicyRules, attribute: str, deed: Deed, wall: float) -> Verdict | None:
    key, ad = attribute.lower(), _Running(job, wall)
    if is_true(evaluate_attribute(key, ad, now=wall)):
        code = VacateCode.JOB_POLICY if deed is Deed.VACATE else HoldCode.JOB_POLICY
        rule = SystemRule(attribute, job.text(key), f"{attribute}Reason", f"{attribute}SubCode")
        return Verdict(deed, _explain(ad, "job attribute", rule, code, wall))
    for rule in rules.system.get(attribute, ()):
        if is_true(evaluate(parse(rule.condition), ad, now=wall)):
            code = VacateCode.SYSTEM_POLICY if deed is Deed.VACATE else HoldCode.SYSTEM_POLICY
            return Verdict(deed, _explain(ad, "system macro", rule, code, wall))
    return None


def _explain(ad: Scope, source: str, rule: SystemRule, code: int, wall: float) -> Hold:
    reason, subcode = (
        evaluate(parse(text or "undefined"), ad, now=wall) for text in (rule.reason, rule.subcode)
    )
    return Hold(
        values.readable(reason[:REASON_LENGTH_MAX])
        if reason and isinstance(reason, str)
        else _fired(source, rule.knob, rule.condition, "TRUE"),
        code,
        int(subcode) if isinstance(subcode, int | float) and abs(subcode) < 1 << 31 else 0,
    )


def _fired(source: str, name: str, condition: str, value: str) -> str:
    text = values.readable(to_old(condition)[:REASON_LENGTH_MAX])
    return f"The {source} {name} expression '{text}' evaluated to {value}"


def _overrun(job: Job, wall: float) -> Hold | None:
    if (run := job.run) is None:
        return None
    allowed = values.whole(job, "allowedjobduration", now=wall)
    # Results that waited through a hold are late by no fault of the job's.
    if allowed is not None and wall - run.began >= allowed and run.delivery <= 1:
        return Hold(f"The job exceeded allowed job duration of {_clock(allowed)}", HoldCode.JOB_DURATION)
    allowed = values.whole(job, "allowedexecuteduration", now=wall)
    if allowed is None or run.executed is None or not run.may_be_alive:
        return None
    # A program that exits to checkpoint begins afresh each time.
    restarted = run.saved and job.span.checkpoints and job.lookup("wantftoncheckpoint")
    if wall - (job.span.checkpoints[0].time if restarted else run.executed) > allowed:
        reason = f"The job exceeded allowed execute duration of {_clock(allowed)}"
        return Hold(reason, HoldCode.EXECUTE_DURATION)
    return None


def _clock(seconds: int) -> str:
    days, rest = divmod(max(seconds, 0), 86400)
    text = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    return f"{days}+{text}" if days else text.removeprefix("00:")


def grown_requests(job: Job, wall: float, excess: Hold) -> Ad:
    """The edits that retry_request_memory or retry_request_disk call for now, if they raise a request."""
    for name in values.string(job, "transformonevict").replace(",", " ").split():
        ad = _Edited(job, excess)
        try:
            for step in values.string(job, f"transformbody_{name.lower()}").split("\x1e"):
                if not ad.apply(step, wall):
                    break
        except ExpressionError:
            continue
        before, after = (values.whole(each, name.lower(), now=wall) or 0 for each in (job, ad))
        if after > before:
            return ad.edits
    return {}


class _Edited:
    def __init__(self, job: Job, excess: Hold) -> None:
        self._job = job
        self._cause = {"vacatereasoncode": excess.code, "vacatereasonsubcode": excess.subcode}
        self.edits: Ad = {}

    def lookup(self, key: str) -> Expr | Scalar | None:
        text = next((text for name, text in self.edits.items() if name.lower() == key), None)
        return self._cause.get(key, self._job.lookup(key)) if text is None else parse(text)

    def apply(self, step: str, wall: float) -> bool:
        """False where the transform ends."""
        if (found := _STEP.fullmatch(step.strip())) is None:
            return False
        verb, name, expression = found[1], found[2], parse(found[3])
        value = evaluate(expression, self, now=wall)
        if verb == "REQUIREMENTS":
            return is_true(value)
        if not (name and name.lower().startswith(("request", "retry")) and isinstance(value, int | float)):
            return False
        self.edits[name] = value_text(value)
        return True
