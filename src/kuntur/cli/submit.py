"""`kuntur submit`, with the command line and the output of `condor_submit`."""

import os
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from kuntur.cli.flags import Arguments, Flag, Syntax
from kuntur.client import submit_report as report
from kuntur.client.submit import STDIN, dry_run, submit_files
from kuntur.errors import KunturError
from kuntur.language.submit.clusters import QUEUE_STATEMENT, Options
from kuntur.language.values import unquoted
from kuntur.protocol.jobs import JOBS_PER_SUBMISSION_MAX, ClusterSpec

if TYPE_CHECKING:
    from kuntur.client.pool import Submission

SYNTAX = Syntax(
    "submit",
    "[NAME=VALUE...] [FILE...]",
    "Queues the jobs that submit files describe: all of them or, after a mistake, none.\n"
    "With - or no FILE it reads standard input. NAME=VALUE acts as a line at the top of each file.",
    flags=[
        Flag("ter[se]", "", "Print only the range of job ids"),
        Flag("v[erbose]", "", "Print each job's ad"),
        Flag("dry[-run]", "FILE", "Queue nothing, and write the ads to FILE (- for standard output)"),
        Flag("a[ppend]", "LINE", "Put LINE before each queue statement; may be repeated"),
        Flag("q[ueue]", "WORDS...", "The queue statement, for a file that has none"),
        Flag("b[atch-name]", "NAME", "The name under which `kuntur q` groups the jobs"),
        Flag("batch-i[d]", "ID", "The id by which `kuntur q` groups the jobs"),
        Flag("f[ile]", "FILE", "A submit file, even if its name has = in it"),
        Flag("maxjobs", "N", "Refuse to queue more than N jobs"),
        Flag("single-cluster", "", "Refuse to queue more than one cluster"),
        Flag("u[nused]", "", "Do not warn of unused lines"),
        Flag("dis[able]", "", "Do not look for input files and output directories, or create the log"),
        Flag("allow-cr[lf-script]", "", "Only warn of a script with Windows line ends"),
        Flag("s[pool]", "", "Send the input files to the pool; collect with `kuntur transfer_data`"),
        Flag("r[emote]", "NAME", "The same as -name NAME -spool"),
        Flag("n[ame]", "NAME", "Refuse unless the pool's scheduler has this name"),
        Flag("po[ol]", "HOST", "Refuse unless the pool is on this host"),
    ],
    examples=[
        "kuntur submit sweep.sub",
        "kuntur submit -dry-run - sweep.sub",
        "kuntur submit size=7 -append 'request_memory = 4GB' sweep.sub",
        "kuntur submit executable=/bin/sleep 'arguments=$(Item)' -queue in 10 20 30",
    ],
    unsupported="i[nteractive] ad[dress] du[mp] de[bug] fa[ctory] pa[ssword] cap[abilities]",
)

_ASSIGNMENT = re.compile(r"\+?[\w.]+\s*=")


class _Style(NamedTuple):
    heading: str
    is_terse: bool
    is_verbose: bool
    ads_file: str | None


def main(argv: list[str]) -> int:
    arguments = SYNTAX.parse(argv)
    options = _options(arguments)
    named = _paths(arguments)
    paths = named or [_implied_path(arguments, options)]
    style = _style(arguments, names_stdin=STDIN in named)
    print(style.heading, end="", flush=True)
    warnings: list[str] = []
    try:
        if style.ads_file is None:
            clusters = submit_files(paths, lambda: _open(arguments), options=options, warn=warnings.append)
        else:
            clusters = dry_run(paths, options=options, warn=warnings.append)
        _print(clusters, style)
    except KunturError:
        if style.heading:
            print(
                file=sys.stderr
            )  # Ends the heading's line on a terminal, and leaves stdout as HTCondor does.
        raise
    finally:
        for warning in warnings:
            print(f"WARNING: {warning}", file=sys.stderr)
    return 0


def _open(arguments: Arguments) -> "Submission":
    from kuntur.client.pool import connect  # A dry run needs no pool.

    pool = connect(arguments.value("remote") or arguments.value("name") or arguments.value("pool"))
    return pool.submission(spool=arguments.has("spool", "remote"))


def _paths(arguments: Arguments) -> list[str]:
    return [word for word in arguments.operands if not _ASSIGNMENT.match(word)] + arguments.values("file")


def _implied_path(arguments: Arguments, options: Options) -> str:
    if options.queue is not None and (options.assignments or options.appended):
        return os.devnull  # The command line says it all.
    if arguments.value("dry-run") not in (None, "-"):
        raise SYNTAX.error("-dry-run is followed by the file to write, and then by the submit file.")
    return STDIN


def _options(arguments: Arguments) -> Options:
    queues = [" ".join(flag.values) for flag in arguments.given if flag.name == "queue"]
    appended = []
    for line in arguments.values("append"):
        if statement := QUEUE_STATEMENT.fullmatch(line.strip()):
            queues.append(statement[1] or "")
        else:
            appended.append(line)
    if len(queues) > 1:
        raise SYNTAX.error("The command line has more than one queue statement.")
    for flag, attribute in (("batch-name", "JobBatchName"), ("batch-id", "JobBatchId")):
        if (text := arguments.value(flag)) is not None:
            escaped = unquoted(text).replace('"', '\\"')
            appended.append(f'+{attribute} = "{escaped}"')
    jobs_max = arguments.integer("maxjobs", least=-sys.maxsize) or 0
    return Options(
        assignments=[word for word in arguments.operands if _ASSIGNMENT.match(word)],
        appended=appended,
        queue=queues[0] if queues else None,
        jobs_max=jobs_max if jobs_max > 0 else JOBS_PER_SUBMISSION_MAX,
        single_cluster=arguments.has("single-cluster"),
        check_files=not arguments.has("disable"),
        allow_crlf_script=arguments.has("allow-crlf-script"),
        warn_of_unused=not arguments.has("unused"),
    )


def _style(arguments: Arguments, *, names_stdin: bool) -> _Style:
    """As in HTCondor, naming standard input asks for the ads and for no heading."""
    is_terse = arguments.last("terse", "verbose") == "terse"
    ads_file = arguments.value("dry-run")
    heading = "Submitting job(s)" if ads_file is None else "Dry-Run job(s)"
    return _Style(
        heading="" if is_terse or names_stdin else heading,
        is_terse=is_terse,
        is_verbose=not is_terse and (names_stdin or arguments.has("verbose")),
        ads_file=ads_file,
    )


def _print(clusters: Sequence[ClusterSpec], style: _Style) -> None:
    out = sys.stdout
    if style.ads_file not in (None, "-"):
        with open(style.ads_file, "w", encoding="utf-8", errors="surrogateescape") as file:
            file.writelines(report.differences(clusters))
    has_dots = bool(style.heading) and not style.is_verbose
    if style.ads_file == "-":
        out.writelines(lines + "." * has_dots for lines in report.differences(clusters))
    elif has_dots:
        out.write(report.dots(clusters))
    if style.is_verbose:
        out.writelines(report.verbose(clusters))
    if style.heading:
        out.write("\n")
    if style.is_terse:
        out.writelines(report.terse(clusters))
    elif not style.is_verbose:
        out.writelines(report.summary(clusters, "submitted" if style.ads_file is None else "dry-run"))
    out.flush()  # On a terminal, the warnings belong below this.
