"""A job resumes from a whole dump, and from as late a one as was promised."""

from tests.sim.invariants.excuses import was_cut_off, where
from tests.sim.porter import COPY_SECONDS_MAX
from tests.sim.programs import WRITING_SECONDS_MAX
from tests.sim.transfers import TRANSFER_SECONDS_MAX

# A due checkpoint waits for the upload before it and for the writer, and is then copied and sent.
UPLOAD_SECONDS_MAX = 2 * TRANSFER_SECONDS_MAX + WRITING_SECONDS_MAX + COPY_SECONDS_MAX + 1
HARMLESS_FAULTS = {"reboot", "vacate", "checkpoint", "wall clock set", "hold and release"}


def _progress(dump):
    return dump.progress if dump else 0


def dump_is_whole(world, process):
    sandbox = process.sandbox
    if sandbox.restored and not (sandbox.dump and sandbox.dump.is_whole):
        yield f"{where(process)} resumed from generation {sandbox.restored}, which holds {sandbox.dump}"


def _may_go_back(world, part):
    """From a suspect or damaged generation, or to the step that all of a gang's nodes have saved."""
    submission = part.job.submission
    has_failed = any(each.has_finished and each.sandbox.restored for each in part.processes) and part.fails
    is_damaged = any(world.runs[run].part is part for run, _ in world.files.damaged)
    return has_failed or is_damaged or (submission.is_gang and submission.saving == "exit")


def resumes_from_the_newest(world, process):
    part, sandbox = process.part, process.sandbox
    is_behind = part.kept and part.kept[0] < process.run and (sandbox.restored or ()) < part.kept
    if is_behind and not _may_go_back(world, part):
        yield f"{where(process)} resumed from {sandbox.restored} though {part.kept} had been kept"


def gentle_stop_loses_nothing(world, process):
    for last in process.part.processes[-1:]:
        is_gentle = world.excuses.get(last.run) is True and not was_cut_off(world, world.runs[last.run])
        # A node that is stopped because its gang has finished saves nothing.
        is_due = not any(each.has_finished for each in world.runs[last.run].start[0].processes)
        is_behind = last.has_saved and _progress(process.sandbox.dump) < last.progress
        if is_behind and is_gentle and is_due and not _may_go_back(world, process.part):
            yield f"{where(process)} lacks step {last.progress}, which {where(last)} saved as it left"


def power_cut_loses_little(world, process):
    interval = process.job.submission.interval
    is_undisturbed = world.struck <= HARMLESS_FAULTS and not process.signalled and not process.host.is_desktop
    if interval and is_undisturbed and process.run not in world.excuses:
        old = [
            progress for time, progress in process.dumps if time < world.now - interval - UPLOAD_SECONDS_MAX
        ]
        if old and (kept := _progress(world.files.dumps.get(process.part.kept))) < old[-1]:
            yield f"{where(process)} dumped step {old[-1]} over an interval ago, and only {kept} is kept"


def two_generations_at_most(world, folder, older):
    """`older` are those that the folder had before the one that was kept."""
    if len(left := [each for each in world.files.spool.get(folder, ()) if each in older]) > 1:
        yield f"{folder.decode()} still has {left} beside a newer one"


def none_after_the_job(world):
    yield from (
        f"{folder.decode()} still has {list(kept)}" for folder, kept in world.files.spool.items() if kept
    )
