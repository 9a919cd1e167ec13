"""Checks a DAG, writes the submit file of its own job, and queues that."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from kuntur.client import admin
from kuntur.client.connection import NoPool
from kuntur.client.pool import Pool
from kuntur.client.submit import Warn, submit_file
from kuntur.dag.journal import read_journal
from kuntur.dag.options import NUMBER_FLAGS, DagOptions, rules_for
from kuntur.errors import KunturError, Location
from kuntur.language.arguments import join_environment, join_new_arguments, split_old_environment
from kuntur.language.dag.inspection import Inspection
from kuntur.language.dag.model import Dag, Role
from kuntur.language.dag.node_jobs import literal
from kuntur.language.dag.reader import read_dag
from kuntur.language.dag.rescue import apply_rescue, rescue_name, rescue_numbers, save_path
from kuntur.language.dag.rules import Rules
from kuntur.language.host import Host
from kuntur.language.lines import decode
from kuntur.language.mistakes import Warnings, located
from kuntur.protocol.jobs import ClusterSpec

# What scripts and `getenv` in the nodes' submit files see by default. It is HTCondor's list.
_IMPORTED = "_CONDOR_* PATH PYTHONPATH PERL* PEGASUS_* TZ HOME USER LANG LC_ALL BEARER_TOKEN* XDG_RUNTIME_DIR"
_OF_AN_EARLIER_RUN = ("condor.sub", "lib.out", "lib.err", "dagman.log")
_KEPT_BY_AN_UPDATE = ("idle_max", "nodes_max", "pre_max", "post_max")


class Prepared(NamedTuple):
    """`resumption` is a line for the user, if the DAG does not start from the beginning."""

    submit_file: str
    nodes: int
    resumption: str


def knobs_of(pool: Pool) -> dict[str, str]:
    """Those of a personal pool that is not running are the ones that it would have."""
    try:
        knobs = admin.configuration(pool)
    except NoPool:
        if pool.connection.home is None:
            raise
        from kuntur.settings import load_settings

        knobs = load_settings(pool.connection.home, None).knobs
    return {knob.name.upper(): knob.value for knob in knobs}


def submit_dag(
    options: DagOptions, pool: Pool, warn: Warn, before_queueing: Callable[[Prepared], None] = lambda _: None
) -> ClusterSpec:
    """Paths start at the current directory. A refusal leaves no file in the way of the next try."""
    new = [path for path in map(options.file, _OF_AN_EARLIER_RUN) if not os.path.lexists(path)]
    prepared = prepare(Host(), options, pool, knobs_of(pool), warn)
    try:
        before_queueing(prepared)
        specs = submit_file(prepared.submit_file, pool.submission, warn=warn)
    except KunturError:
        for path in new:
            with suppress(OSError):
                os.remove(path)
        raise
    return specs[0]


def prepare(
    host: Host,
    options: DagOptions,
    pool: Pool,
    knobs: Mapping[str, str],
    warn: Warn,
    *,
    inspects: bool = True,
    within: tuple[str, ...] = (),
) -> Prepared:
    """Changes no file until it has found nothing wrong. `within` has the DAG files that led to this one."""
    if (own := os.path.realpath(_at(host, options.files[0]))) in within:
        raise KunturError(f"{options.files[0]} is a sub-DAG of itself. Look through its SUBDAG lines.")
    warnings = Warnings()
    try:
        dag = read_dag(host, options.files, warnings, uses_dag_dir=options.uses_dag_dir)
        rules, complaints = rules_for(host, dag, options, knobs)
        for complaint in complaints:
            warn(complaint)
        start = (
            "" if options.is_forced and not options.names_a_start else starting_point(host, options, rules)
        )
        if start:
            apply_rescue(host, dag, start, warnings, resets_retries=rules.resets_retries)
        if inspects:

            def inner_rules(inner: Dag) -> Rules:
                return rules_for(host, inner, DagOptions(inner.files), knobs)[0]

            Inspection(host, inner_rules, warnings, options.uses_dag_dir).inspect(dag, rules)
    finally:
        for line in warnings.lines():
            warn(line)
    resumption = _check_earlier_run(host, options, pool, start)
    text = "".join(f"{line}\n" for line in _submit_lines(host, _with_kept_limits(host, options), dag, knobs))
    _clear_the_way(host, options)
    with open(_at(host, options.file("condor.sub")), "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(text)
    for node in dag.nodes if options.recurses else ():
        if (
            node.role is Role.SUBDAG
            and not (node.is_done or node.is_noop)
            and isinstance(node.description, str)
        ):
            inner = options.for_subdag(node.description, rules.priority + node.priority, is_retry=False)
            there = Host(cwd=_at(host, node.directory), environ=host.environ)
            inner = inner._replace(recurses=True)
            prepare(there, inner, pool, knobs, warn, inspects=False, within=(*within, own))
    return Prepared(options.file("condor.sub"), len(dag.nodes), resumption)


def starting_point(host: Host, options: DagOptions, rules: Rules) -> str:
    """The rescue file or save point to start from, if any."""
    if options.rescue_file or options.save_file:
        return options.rescue_file or save_path(options.save_file)
    numbers = (
        [options.rescue_from]
        if options.rescue_from
        else rescue_numbers(host, options.files) * bool(rules.rescues)
    )
    return rescue_name(options.files, numbers[-1]) if numbers else ""


def _at(host: Host, path: str) -> str:
    return os.path.normpath(os.path.join(host.cwd, path))


def _check_earlier_run(host: Host, options: DagOptions, pool: Pool, start: str) -> str:
    past = read_journal(_at(host, options.file("journal")))
    with suppress(NoPool):
        if holder := past.holder(pool):
            raise KunturError(
                f"{options.files[0]} is already in the queue, as job {holder.cluster}.0. "
                f"Wait for it, or remove it with `kuntur rm {holder.cluster}`."
            )
    if past.begun and past.is_unfinished and not options.is_forced and not options.names_a_start:
        return f"Running what job {past.begun.cluster}.0 left undone"
    if start:
        number = re.search(r"\.rescue([0-9]{3})$", start)
        return f"Running rescue DAG {int(number[1])}" if number else f"Running from {start}"
    present = [name for name in map(options.file, _OF_AN_EARLIER_RUN) if os.path.lexists(_at(host, name))]
    if present and not options.is_forced and not options.updates:
        raise KunturError(
            f'"{present[0]}" already exists, from an earlier run. Add -force to run the whole DAG again.'
        )
    return ""


def _clear_the_way(host: Host, options: DagOptions) -> None:
    """The journal stays, since it is what keeps two runners apart."""
    for suffix in ("halt", *(_OF_AN_EARLIER_RUN if options.is_forced else ())):
        with suppress(FileNotFoundError):
            os.remove(_at(host, options.file(suffix)))
    if options.rescue_from or (options.is_forced and not options.names_a_start):
        for number in rescue_numbers(host, options.files):
            if number > options.rescue_from:
                path = _at(host, rescue_name(options.files, number))
                os.replace(path, f"{path}.old")


def _with_kept_limits(host: Host, options: DagOptions) -> DagOptions:
    """People give a sub-DAG its limits by making its submit file beforehand."""
    if not options.updates or options.is_forced or host.examine(options.file("condor.sub")) is None:
        return options
    text = host.read(options.file("condor.sub")).decode(errors="replace")
    found = {
        field: re.search(rf"\s-{NUMBER_FLAGS[field]} ([0-9]{{1,9}})\b", text) for field in _KEPT_BY_AN_UPDATE
    }
    kept = {field: int(match[1]) for field, match in found.items() if match}
    return options._replace(overrides=kept | dict(options.overrides))


def _submit_lines(host: Host, options: DagOptions, dag: Dag, knobs: Mapping[str, str]) -> Iterator[str]:
    # Pegasus's wrapper learns from this which file to follow.
    environment = {"_CONDOR_DAGMAN_LOG": options.out_file, **dag.environment}
    for text in options.inserted:
        environment |= split_old_environment(text)
    imported = ",".join([*_IMPORTED.split(), *dag.imported, *options.imported])
    commands = {
        "universe": "scheduler",
        "executable": options.program or os.path.join(knobs["LIBEXEC"], "condor_dagman"),
        "transfer_executable": "false",
        "arguments": _quoted(join_new_arguments(options.arguments())),
        "getenv": "true" if options.imports_environment else imported,
        "environment": environment and _quoted(join_environment(environment)),
        "output": options.file("lib.out"),
        "error": options.file("lib.err"),
        "log": options.file("dagman.log"),
        "batch_name": options.batch_name,
        "notification": options.notification,
        "remove_kill_sig": "SIGUSR1",
        "on_exit_remove": "ExitBySignal =?= false || ExitSignal =?= 11",
    }
    yield "# Written by `kuntur submit_dag`. A runner that is killed starts again, and goes on where it was."
    for name, value in commands.items():
        if value and not str(value).isprintable():
            raise KunturError(f"The DAG's {name} cannot be {value!r}. Use names without control characters.")
        if value:
            yield f"{name} = {literal(str(value))}"
    yield 'My.OtherJobRemoveRequirements = "DAGManJobId =?= $(Cluster)"'
    yield from (f"My.{attribute.name} = {attribute.value}" for attribute in dag.attributes)
    if options.insert_file:
        with located(Location("-insert_sub_file")):
            yield decode(host.read(options.insert_file), options.insert_file)
    yield from options.appended
    yield "queue"


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
