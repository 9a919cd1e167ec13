"""When a job starts, stops, runs again and tells of it, and whose share it uses."""

import re
from functools import partial

from kuntur.language import values
from kuntur.language.mistakes import BadValue, excerpt
from kuntur.language.submit.commands import COMMANDS
from kuntur.language.submit.draft import Draft
from kuntur.language.submit.program import Universe
from kuntur.language.submit.series import string
from kuntur.protocol.jobs import ABSENT, Ad, Status
from kuntur.protocol.signals import Signal

LEASE_SECONDS_DEFAULT = 2400
LEASE_SECONDS_LEAST = 20
RETRIES_DEFAULT = 2

_SUBMITTED_ON_HOLD = {
    "JobStatus": str(Status.HELD.value),
    "HoldReason": '"submitted on hold at user\'s request"',
    "HoldReasonCode": "15",
}
_DEFERRING = (
    "deferral_time",
    "cron_minute",
    "cron_hour",
    "cron_day_of_month",
    "cron_month",
    "cron_day_of_week",
)
_CONCURRENCY_LIMIT = re.compile(r"[a-z_]\w*(?:\.\w+)?(?::[0-9.]*)?", re.ASCII)
_SIGNAL_NAMES = {key: each.name for each in Signal for key in (each.name, str(each.value))}

_read_notification = values.choice({"never": "0", "always": "1", "complete": "2", "error": "3", "start": "4"})


def set_policy(draft: Draft, universe: Universe) -> None:
    draft.update(draft.read("hold", lambda text: _SUBMITTED_ON_HOLD if values.boolean(text) else {}))
    draft.set("JobNotification", draft.read("notification", _read_notification))
    for command in filter(draft.has, ("kill_sig", "remove_kill_sig", "hold_kill_sig")):
        draft.set(COMMANDS[command].attribute, draft.read(command, _signal_name))
    if any(codes := draft.get("SuccessCheckpointExitCode")):
        draft.set("WantFTOnCheckpoint", [code and "true" for code in codes])
    if any(any(draft.get(COMMANDS[command].attribute)) for command in filter(draft.has, _DEFERRING)):
        for attribute, default in (("DeferralWindow", "0"), ("DeferralPrepTime", "300")):
            draft.set(attribute, [text or default for text in draft.get(attribute)])
    _set_lease(draft, universe)
    _set_retries(draft)
    _set_concurrency_limits(draft)
    _set_accounting(draft)


def _signal_name(text: str) -> str:
    name = text.upper()
    if known := _SIGNAL_NAMES.get(name) or _SIGNAL_NAMES.get(f"SIG{name}"):
        return string(known)
    raise BadValue(f"{excerpt(text)!r} is not a signal", "Give a name such as SIGTERM, or its number")


def _set_lease(draft: Draft, universe: Universe) -> None:
    if universe in (Universe.VANILLA, Universe.PARALLEL):
        draft.set("JobLeaseDuration", [str(LEASE_SECONDS_DEFAULT)])
    leases = draft.read("job_lease_duration", values.expression)
    if any(map(_is_too_short, leases)):
        draft.warn(
            "job_lease_duration",
            cause=f"a lease cannot be shorter than {LEASE_SECONDS_LEAST} seconds, so that is what it will be",
            remedy=f"Write {LEASE_SECONDS_LEAST} or more",
            topic="short",
        )
    draft.set(
        "JobLeaseDuration", [str(LEASE_SECONDS_LEAST) if _is_too_short(text) else text for text in leases]
    )


def _is_too_short(lease: str | None) -> bool:
    return lease is not None and lease.isdigit() and 0 < int(lease) < LEASE_SECONDS_LEAST


def _set_retries(draft: Draft) -> None:
    if draft.has("on_exit_remove", "max_retries", "success_exit_code", "retry_until"):
        policy = draft.derive(
            "on_exit_remove",
            _exit_policy,
            draft.read("max_retries", values.integer),
            draft.read("success_exit_code", values.integer),
            draft.read("retry_until", _futility),
            draft.read("on_exit_remove", values.expression),
            draft.get("OnExitHold"),
        )
        draft.update(policy)


def _futility(text: str) -> str:
    """`retry_until` is an exit code or an expression."""
    value = values.evaluated(text)
    return f"ExitCode =?= {value}" if type(value) is int else values.expression(text)


def _exit_policy(
    retries: int | None, success: int | None, futility: str | None, own: str | None, hold: str
) -> Ad:
    if retries is None and success is None and futility is None:
        return {"OnExitRemove": own or ABSENT}
    reasons = [
        "NumJobCompletions > JobMaxRetries",
        "ExitCode =?= 0" if success is None else "ExitCode =?= JobSuccessExitCode",
        *(f"({reason})" if " ? " in reason else reason for reason in (futility, own) if reason),
    ]
    return {
        "JobMaxRetries": str(RETRIES_DEFAULT if retries is None else retries),
        "JobSuccessExitCode": ABSENT if success is None else str(success),
        "OnExitRemove": values.composed(" || ".join(reasons)),
        "OnExitHold": hold or "false",
    }


def _set_concurrency_limits(draft: Draft) -> None:
    listed = draft.read("concurrency_limits", _limit_list)
    computed = draft.read("concurrency_limits_expr", values.expression)
    if any(listed) and any(computed):
        raise draft.blame(
            "concurrency_limits_expr", BadValue("concurrency_limits is set too", "Keep one of them")
        )
    draft.set("ConcurrencyLimits", listed if any(listed) else computed)


def _limit_list(text: str) -> str:
    limits = sorted(values.words(text.lower()))
    for limit in limits:
        if not _CONCURRENCY_LIMIT.fullmatch(limit):
            raise BadValue(
                f"{excerpt(limit)!r} is not a limit", "Write NAME or NAME:AMOUNT, with commas between"
            )
    return string(",".join(limits))


def _set_accounting(draft: Draft) -> None:
    if draft.has("accounting_group", "accounting_group_user", "nice_user"):
        names = (
            draft.read(command, _account_name) for command in ("accounting_group", "accounting_group_user")
        )
        is_nice = draft.read("nice_user", values.boolean)
        draft.update(draft.derive("accounting_group", partial(_account, draft.host.user()), *names, is_nice))


def _account_name(text: str) -> str:
    if len(text.split()) > 1:
        raise BadValue(f"{excerpt(text)!r} holds a space", "Give one word")
    return text


def _account(submitter: str, group: str | None, user: str | None, is_nice: bool | None) -> Ad:
    group = group or ("nice-user" if is_nice else None)
    if not group and not user:
        return {}
    user = user or submitter
    return {
        "AcctGroup": string(group) if group else ABSENT,
        "AcctGroupUser": string(user),
        "AccountingGroup": string(f"{group}.{user}" if group else user),
        "MaxJobRetirementTime": "0" if is_nice else ABSENT,
    }
