"""`kuntur checkpoint`."""

import time

from kuntur.cli import selecting
from kuntur.cli.flags import Flag, Syntax
from kuntur.cli.records import Record, job_records
from kuntur.cli.terminal import advise, printable, write
from kuntur.client.pool import Pool
from kuntur.errors import KunturError
from kuntur.protocol.api import Act, JobId, JobQuery, Selection
from kuntur.units import size

POLL_SECONDS = 0.1
POLL_SECONDS_MAX = 1.0

SYNTAX = Syntax(
    "checkpoint",
    "[CLUSTER | CLUSTER.PROC | USER]...",
    "Saves the files of running jobs now, without stopping them, and waits until they are safe in the pool.\n"
    "A job that has to start again then finds them in its directory.",
    flags=[
        selecting.CONSTRAINT,
        Flag("al[l]", "", "All of your running jobs; for an administrator, everyone's"),
        Flag("no-wait", "", "Only ask for the checkpoints"),
        selecting.POOL,
        selecting.NAME,
    ],
    examples=["kuntur checkpoint 12.0", "kuntur checkpoint -all    # before a planned power cut"],
)

_PROJECTION = ["NumCkpts", "JobRunCount", "CheckpointBytes", "CheckpointWarning", "WantFTOnCheckpoint"]
_ON_A_MACHINE = "JobStatus == 2 || JobStatus == 7"


def main(argv: list[str]) -> int:
    arguments = SYNTAX.parse(argv)
    if arguments.has("all") == bool(arguments.operands or arguments.has("constraint")):
        raise SYNTAX.error("Say which jobs: give either -all, or ids, users or a -constraint.")
    pool = selecting.chosen_pool(arguments)
    constraints = [*arguments.values("constraint"), _ON_A_MACHINE]
    everyone = arguments.operands or (info := pool.info()).is_admin
    running = _ads(pool, selecting.selection(arguments.operands if everyone else [info.user], constraints))
    if not running:
        raise KunturError("No such job is running, so there is nothing to save. See `kuntur q`.")
    asked = {job: ad for job, ad in running.items() if _ask(pool, job, ad)}
    is_whole = len(asked) == len(running)
    if arguments.has("no-wait"):
        write(f"Job {job} will be checkpointed\n" for job in asked)
        return 0 if is_whole else 1
    return 0 if _await(pool, asked) and is_whole else 1


def _ads(pool: Pool, selection: Selection) -> dict[JobId, Record]:
    records = job_records(pool.jobs(JobQuery(selection, _PROJECTION)))
    return {JobId(record.rows.cluster, record.proc): record for record in records}


def _ask(pool: Pool, job: JobId, ad: Record) -> bool:
    acted = pool.act(Act("checkpoint", Selection([job])))
    if acted.denied:
        advise(f"Permission denied to checkpoint job {job}")
    elif not acted.done and ad.is_true("WantFTOnCheckpoint"):
        advise(
            f"Job {job} has checkpoint_exit_code, so it is saved when it exits with that code, and only then."
        )
    elif not acted.done:
        advise(
            f"Job {job} is ending, or has no sandbox to save. It gets one with should_transfer_files = YES."
        )
    return bool(acted.done)


def _await(pool: Pool, waiting: dict[JobId, Record]) -> bool:
    all_saved, pause = True, POLL_SECONDS
    while waiting:
        time.sleep(pause)
        pause = min(pause * 1.2, POLL_SECONDS_MAX)
        current = _ads(pool, selecting.selection(map(str, waiting), [_ON_A_MACHINE]))
        for job, before in list(waiting.items()):
            ad = current.get(job)
            if ad is not None and ad.integer("NumCkpts") > before.integer("NumCkpts"):
                write([f"Job {job} checkpointed ({size(ad.integer('CheckpointBytes'))})\n"])
            elif ad is None or ad.integer("JobRunCount") != before.integer("JobRunCount"):
                advise(f"Job {job} stopped running before it was checkpointed.")
                all_saved = False
            elif warning := ad.string("CheckpointWarning"):
                advise(f"Job {job} will be checkpointed as soon as it can be: {printable(warning)}")
                all_saved = False
            else:
                continue
            del waiting[job]
    return all_saved
