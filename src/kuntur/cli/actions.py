"""`kuntur rm`, `hold`, `release`, `vacate_job`, `suspend` and `continue`, in HTCondor's wording."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kuntur.cli import selecting
from kuntur.cli.flags import Arguments, Flag, Syntax
from kuntur.cli.terminal import advise, count_of, write
from kuntur.client.pool import Pool
from kuntur.protocol.api import Act, Acted, Action, HistoryQuery, JobId, JobQuery, Selection
from kuntur.protocol.jobs import JobRows, Status

# Tools follow `rm` with `rm -forcex` and trust the second's status. HTCondor still has the job then, but
# Kuntur may already have let it go, so for this long a removed job counts as forced out.
FORCE_GRACE_SECONDS = 60


class _Wording(NamedTuple):
    verb: str
    done: str
    already_done: str
    wrong_status: str


_WORDING: Mapping[Action, _Wording] = {
    "remove": _Wording("remove", "marked for removal", "already marked for removal", "cannot be removed"),
    "force_remove": _Wording(
        "remove",
        "removed locally (remote state unknown)",
        "already marked for forced removal",
        "not in `X' state to be forcibly removed",
    ),
    "hold": _Wording("hold", "held", "already held", "has ended, and cannot be held"),
    "release": _Wording("release", "released", "not held to be released", "not held to be released"),
    "vacate": _Wording("vacate", "vacated", "", "not running to be vacated"),
    "vacate_fast": _Wording("fast-vacate", "fast-vacated", "", "not running to be fast-vacated"),
    "suspend": _Wording("suspend", "suspended", "already suspended", "not running to be suspended"),
    "continue": _Wording("continue", "continued", "already running", "not running to be continued"),
}
# What is true of a job once the action has changed it.
_GOALS: Mapping[Action, str] = {
    "remove": "JobStatus == 3",
    "hold": "JobStatus == 5",
    "release": "JobStatus != 5",
}


class _Target(NamedTuple):
    """`jobs` follows "all jobs" in a message. It is None for a single job, which has its own messages."""

    selection: Selection
    jobs: str | None


def _syntax(
    command: str, description: str, extra: Sequence[Flag], examples: Sequence[str], *, reason: bool = True
) -> Syntax:
    return Syntax(
        command,
        "[CLUSTER | CLUSTER.PROC | USER]...",
        description,
        flags=[
            selecting.CONSTRAINT,
            Flag("al[l]", "", "All of your jobs; for an administrator, everyone's"),
            *[Flag("r[eason]", "TEXT", "Record this reason in the job's ad and log")] * reason,
            *extra,
            selecting.POOL,
            selecting.NAME,
        ],
        examples=examples,
        unsupported="ad[dr] l[ong] t[otals] d[ebug] v[ersion]",
    )


REMOVE = _syntax(
    "rm",
    "Removes jobs from the queue, stopping those that are running.",
    [Flag("f[orcex]", "", "Drop jobs that are already removed (X) without waiting for their machine")],
    ["kuntur rm 12", "kuntur rm -constraint 'JobStatus == 5'    # every held job"],
)
HOLD = _syntax(
    "hold",
    "Stops jobs, and keeps them in the queue until they are released.",
    [Flag("s[ubcode]", "N", "Set HoldReasonSubCode")],
    ["kuntur hold 12.3 -reason 'waiting for new data'"],
)
RELEASE = _syntax("release", "Lets held jobs run again.", [], ["kuntur release 12", "kuntur release -all"])
VACATE = _syntax(
    "vacate_job",
    "Moves jobs off their machines. Each gets its kill signal, may save a checkpoint, and runs again.",
    [Flag("f[ast]", "", "Kill them at once, with no checkpoint")],
    ["kuntur vacate_job 12.3"],
)
SUSPEND = _syntax(
    "suspend",
    "Pauses running jobs where they are. They keep their slots.",
    [],
    ["kuntur suspend 12"],
    reason=False,
)
CONTINUE = _syntax("continue", "Lets suspended jobs go on.", [], ["kuntur continue 12"], reason=False)


def remove(argv: list[str]) -> int:
    arguments = REMOVE.parse(argv)
    return _act("force_remove" if arguments.has("forcex") else "remove", REMOVE, arguments)


def hold(argv: list[str]) -> int:
    return _act("hold", HOLD, HOLD.parse(argv))


def release(argv: list[str]) -> int:
    return _act("release", RELEASE, RELEASE.parse(argv))


def vacate(argv: list[str]) -> int:
    arguments = VACATE.parse(argv)
    return _act("vacate_fast" if arguments.has("fast") else "vacate", VACATE, arguments)


def suspend(argv: list[str]) -> int:
    return _act("suspend", SUSPEND, SUSPEND.parse(argv))


def resume(argv: list[str]) -> int:
    return _act("continue", CONTINUE, CONTINUE.parse(argv))


def _act(action: Action, syntax: Syntax, arguments: Arguments) -> int:
    if arguments.has("all") == bool(arguments.operands or arguments.has("constraint")):
        raise syntax.error("Say which jobs: give either -all, or ids, users or a -constraint.")
    targets = list(_targets(arguments))
    subcode = arguments.integer("subcode", least=-(2**31), most=2**31 - 1) or 0
    pool, wording = selecting.chosen_pool(arguments), _WORDING[action]
    request = Act(action, Selection(), arguments.value("reason"), subcode)
    changed = _act_together(pool, request, [t.selection.ids[0] for t in targets if t.jobs is None])
    status = 0
    for target in targets:
        if target.jobs is None and target.selection.ids[0] in changed:
            acted = Acted(done=1)
        else:
            acted = _act_alone(pool, replace(request, selection=target.selection))
        if acted.done:
            write([_success(target, wording)])
        else:
            advise(f"\n{_failure(target, acted, wording)}")
            status = 1
        if acted.denied and target.jobs is not None:
            advise(f"{count_of(acted.denied, 'job')} of other users stayed untouched.")
    return status


def _targets(arguments: Arguments) -> Iterator[_Target]:
    typed = arguments.values("constraint")
    constraint = selecting.all_of(typed)
    if not arguments.operands:
        yield _Target(Selection(constraint=constraint), _matching(typed) if typed else "")
    for word in arguments.operands:
        named = selecting.job_or_owner(word)
        if not isinstance(named, JobId):
            selection, jobs, term = Selection(owners=[named]), f' of user "{named}"', f'Owner == "{named}"'
        elif named.proc is None:
            selection, jobs, term = Selection(ids=[named]), f" in cluster {named}", f"ClusterId == {named}"
        else:
            term = f"ClusterId == {named.cluster} && ProcId == {named.proc}"
            selection, jobs = Selection(ids=[named]), ""
        if typed:
            yield _Target(replace(selection, constraint=constraint), _matching([*typed, term]))
        else:
            yield _Target(selection, jobs or None)


def _matching(terms: list[str]) -> str:
    text = terms[0] if len(terms) == 1 else " && ".join(f"({term})" for term in terms)
    return f" matching constraint ({text})"


def _act_together(pool: Pool, request: Act, jobs: list[JobId]) -> set[JobId]:
    """Changes many jobs in one commit, so that none starts on a slot that another has just left.

    Returns the jobs that changed. The reply has only counts, so the rest are asked about one by one.
    """
    if len(jobs) < 2 or (goal := _GOALS.get(request.action)) is None:
        return set()
    before = list(pool.jobs(JobQuery(Selection(jobs, constraint=f"!({goal})"), ["JobStatus"])))
    due = _ids(before)
    if not due or pool.act(replace(request, selection=Selection(due))).done == len(due):
        return set(due)
    query = HistoryQuery(Selection(due, constraint=goal), [])
    changed = {*_ids(pool.jobs(JobQuery(query.selection, []))), *_ids(pool.history(query))}
    completed = _ids(rows for rows in before if rows.shared["JobStatus"] == str(Status.COMPLETED.value))
    if completed and request.action == "remove":
        # A completed job that was waiting in the queue leaves it with its status unchanged.
        changed.update(_ids(pool.history(HistoryQuery(Selection(completed), []))))
    return changed


def _ids(answer: Iterable[JobRows]) -> list[JobId]:
    return [JobId(rows.cluster, proc) for rows in answer for proc in rows.procs()]


def _act_alone(pool: Pool, request: Act) -> Acted:
    acted, selection = pool.act(request), request.selection
    if request.action == "force_remove" and acted == Acted() and selection.ids and not selection.constraint:
        recently = f"JobStatus == 3 && time() - EnteredCurrentStatus <= {FORCE_GRACE_SECONDS}"
        if list(pool.history(HistoryQuery(replace(selection, constraint=recently), [], limit=1))):
            return Acted(done=1)
    return acted


def _success(target: _Target, wording: _Wording) -> str:
    if target.jobs is None:
        return f"Job {target.selection.ids[0]} {wording.done}\n"
    return f"All jobs{target.jobs} have been {wording.done}\n"


def _failure(target: _Target, acted: Acted, wording: _Wording) -> str:
    if target.jobs is not None:
        return f"Couldn't find/{wording.verb} all jobs{target.jobs}"
    job = target.selection.ids[0]
    if acted.denied:
        return f"Permission denied to {wording.verb} job {job}"
    if acted.already_done or acted.wrong_status:
        return f"Job {job} {wording.already_done if acted.already_done else wording.wrong_status}"
    return f"Job {job} not found"
