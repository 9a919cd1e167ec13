"""A gang's nodes start together, and the log tells what became of each."""

import itertools

from kuntur.core import wording
from kuntur.protocol import joblog
from tests.sim.invariants.excuses import is_excused, may_be_lost, was_cut_off, where
from tests.sim.invariants.runs import foreign_outputs

ADMISSIONS_OF_LOSS = ("was lost", "not kept", "without writing", "could not start", "was killed: ")


def all_have_staged(world, process):
    for run in world.runs[process.run].start:
        if not (run.sandbox and run.sandbox.is_staged):
            yield f"{where(process)} began before run {run.id} had its files"


def _ends(part):
    """Each end event of a node, with the outcome that the log gives for it."""
    for event, following in itertools.pairwise([*part.job.log, None]):
        if isinstance(event, joblog.NodeTerminated) and event.node == part.node:
            is_remark = isinstance(following, joblog.Remark)
            yield event, following.text.split(" ", 4)[4] if is_remark else wording.outcome(event.exit)


def _nodes(world):
    return (part for part in world.users.parts if part.node is not None)


def each_node_ends_once(world):
    for part in _nodes(world):
        if (ends := len(list(_ends(part)))) != len(part.runs):
            yield f"{part.name} was started {len(part.runs)} times, and has {ends} end events"


def outcomes_are_true(world):
    for part in _nodes(world):
        for run, (event, outcome) in zip(part.runs, _ends(part), strict=True):
            if not _is_true(world, run, event, outcome):
                yield f"run {run.id} of {part.name} is said to have this outcome: {outcome}"


def _is_true(world, run, event, outcome):
    last, asked = next(reversed(run.processes), None), run.part.job.asked
    is_own_exit = bool(last and last.has_finished and last.signalled is None)
    # Its worker may have lost the result, or been slow to report it.
    may_be_unknown = world.excuses.get(run.id) is False or was_cut_off(world, run)
    if "removed" in outcome or "condor_rm" in outcome:
        return "remove" in asked and (may_be_unknown or not is_own_exit or "not waited for" in outcome)
    if outcome.startswith("was lost"):
        return may_be_lost(world, run)
    if outcome.startswith("was killed: "):
        return run.id in world.excuses
    if outcome.startswith("could not start"):
        return run.id in world.excuses and not is_own_exit
    if outcome.startswith("was stopped"):
        if "node 0 exited" in outcome:
            is_due = any(process.has_finished for process in run.start[0].processes)
        else:
            is_due = is_excused(world, run) or any(each.part.fails for each in run.start)
        return is_due and (may_be_unknown or not last or (last.exit == event.exit and not is_own_exit))
    return bool(last and last.has_finished and last.exit == event.exit)


def outputs_come_back(world):
    for part in _nodes(world):
        if isinstance(part.job.log[-1], joblog.JobTerminated) and part.paths:
            *_, (_, outcome) = _ends(part)
            if not any(words in outcome for words in ADMISSIONS_OF_LOSS):
                processes = part.runs[-1].processes
                yield from foreign_outputs(world, processes[-1]) if processes else [f"{part.name} never ran"]
