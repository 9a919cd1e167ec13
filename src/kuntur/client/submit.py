"""Submitting jobs from submit files."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import TYPE_CHECKING

from kuntur.client.lookout import Lookout
from kuntur.core.support import attributes_of, check_support
from kuntur.errors import Location
from kuntur.language.host import Host
from kuntur.language.lines import decode
from kuntur.language.mistakes import located
from kuntur.language.submit.clusters import ClusterBuilder, Options
from kuntur.protocol.jobs import ClusterSpec

if TYPE_CHECKING:
    from kuntur.client.pool import Submission

STDIN = "-"

Warn = Callable[[str], None]


def submit_file(
    path: str, open_submission: Callable[[], "Submission"], *, assignments: Sequence[str] = (), warn: Warn
) -> list[ClusterSpec]:
    """Reads, checks and queues a file's jobs. `assignments` are `name=value` lines to put before it."""
    return submit_files([path], open_submission, options=Options(assignments), warn=warn)


def submit_files(
    paths: Sequence[str], open_submission: Callable[[], "Submission"], *, options: Options, warn: Warn
) -> list[ClusterSpec]:
    """Queues the jobs of all the files or, with a KunturError, none. The result is empty if they make none.

    `open_submission` is called when a cluster number is first needed, so most mistakes show without a pool.
    """
    submission = cache(open_submission)
    with _reading(paths, options, lambda: submission().next_cluster(), warn) as (builder, lookout):
        clusters = builder.finish()
        builder.checks.create_logs()
    if clusters:
        for warning in submission().commit(clusters, saw_hang=bool(lookout.silent)):
            warn(warning)
    return clusters


def dry_run(paths: Sequence[str], *, options: Options, warn: Warn) -> list[ClusterSpec]:
    """The clusters that `submit_files` would queue, numbered from 1. Needs no pool and creates no log."""
    with _reading(paths, options, count(1).__next__, warn) as (builder, _):
        for directory, where in builder.checks.missing_log_directories():
            cause = f"there is no directory {directory} for the log"
            builder.warnings.add(where, cause=cause, remedy="Create it before you submit", topic="log")
        clusters = builder.finish()
    for warning in check_support(attributes_of(clusters)):
        warn(warning)
    return clusters


@contextmanager
def _reading(
    paths: Sequence[str], options: Options, next_cluster: Callable[[], int], warn: Warn
) -> Iterator[tuple[ClusterBuilder, Lookout]]:
    """Passes on the warnings even after a refusal, which one of them may explain."""
    host = Host()
    builder = ClusterBuilder(host, options, next_cluster)
    builder.checks.look_through(lookout := Lookout(host))
    try:
        for path in paths:
            name = "<stdin>" if path == STDIN else path
            with located(Location(name)):
                data = host.read_stdin() if path == STDIN else host.read(path)
            builder.read(decode(data, name), name)
        yield builder, lookout
    finally:
        lookout.close()
        for mount, path in lookout.silent.items():
            warn(
                f"{path} does not answer, so files on its file system ({os.fsdecode(mount)}) were not "
                "checked. Jobs that need them will wait until it does."
            )
        for warning in builder.warnings.lines():
            warn(warning)
