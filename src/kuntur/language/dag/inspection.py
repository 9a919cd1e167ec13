"""Looks, before a DAG is queued, for the nodes that could not be submitted or whose scripts could not run.

What a node needs may be made by its PRE script or by an earlier node. Where that could be so, a missing file
is only warned of. No command in a submit file is run.
"""

import os
from collections.abc import Callable

from kuntur.errors import InputError
from kuntur.language.dag.model import Dag, Node, Role
from kuntur.language.dag.node_jobs import Heritage, Moment, NodeJobs, blamed, read_description
from kuntur.language.dag.reader import read_dag
from kuntur.language.dag.rules import Rules
from kuntur.language.host import Host
from kuntur.language.mistakes import BadValue, Warnings, excerpt, located

# Beyond these, only the first node of each description is looked at, so that a big DAG is not slow to queue.
NODES_IN_FULL = 500
NODES_MAX = 5_000


class NeedsCommand(Exception):
    """What the description says depends on a command's output."""


class NotingHost(Host):
    """`has_missed` says whether something that was asked for is not there, or is empty."""

    has_missed = False

    def read(self, path: str) -> bytes:
        had_missed, self.has_missed = self.has_missed, True
        data = super().read(path)
        self.has_missed = had_missed or not data.strip()
        return data

    def glob(self, pattern: str) -> list[str]:
        names = super().glob(pattern)
        self.has_missed |= not names
        return names


class _HarmlessHost(NotingHost):
    def run(self, command: list[str]) -> bytes:
        raise NeedsCommand


class Inspection:
    """`rules_for` gives a DAG's rules, which its CONFIG line may change."""

    def __init__(
        self, rules_for: Callable[[Host, Dag], Rules], warnings: Warnings, uses_dag_dir: bool
    ) -> None:
        self._rules_for = rules_for
        self._warnings = warnings
        self._uses_dag_dir = uses_dag_dir
        self._nodes = 0
        self._seen: set[object] = set()

    def inspect(self, host: Host, dag: Dag, rules: Rules, *, comes_later: bool = False) -> None:
        """Raises InputError. With `comes_later`, other things will have run before any of the nodes."""
        jobs = NodeJobs(dag, rules, Heritage(1, os.devnull, {}))
        for node in dag.nodes:
            directory = os.path.normpath(os.path.join(host.cwd, node.directory))
            is_new = (kind := (directory, node.description)) not in self._seen
            if node.is_done or self._nodes >= (NODES_MAX if is_new else NODES_IN_FULL):
                continue
            self._nodes += 1
            self._seen.add(kind)
            own = _HarmlessHost(cwd=directory, environ=host.environ)
            follows = comes_later or bool(node.inbound) or node.role is Role.FINAL
            for script in node.scripts.values():
                if obstacle := _obstacle(own, script.words[0]):
                    self._warnings.add(script.where, cause=obstacle.cause, remedy=obstacle.remedy)
            if node.is_noop or (node.role is Role.SUBDAG and not is_new):
                continue
            try:
                self._inspect_node(own, jobs, node, follows or "PRE" in node.scripts)
            except NeedsCommand:
                pass
            except InputError as error:
                mistake = blamed(node, error)
                if "PRE" not in node.scripts and not (follows and own.has_missed):
                    raise mistake from None
                remedy = "The node will fail unless its PRE script or an earlier node mends that"
                self._warnings.add(mistake.where, cause=mistake.cause, remedy=remedy, topic="not yet")

    def _inspect_node(self, host: NotingHost, jobs: NodeJobs, node: Node, follows: bool) -> None:
        if node.role is Role.SUBDAG:
            assert isinstance(node.description, str)
            with located(node.where):
                host.read(node.description)
            inner = read_dag(host, [node.description], self._warnings, uses_dag_dir=self._uses_dag_dir)
            self.inspect(host, inner, self._rules_for(host, inner), comes_later=follows)
            return
        builder = jobs.builder(host, node, Moment(), lambda: 1)
        builder.warnings = self._warnings
        builder.checks.warns_of_missing_files = not follows
        try:
            read_description(builder, host, node, node.description)
            for directory, where in builder.checks.missing_log_directories():
                cause = f"there is no directory {excerpt(directory)} for the log"
                raise InputError(where, cause=cause, remedy="Create it")
        finally:
            host.has_missed |= builder.checks.has_missed


def _obstacle(host: Host, program: str) -> BadValue | None:
    if (facts := host.examine(program)) is None:
        return BadValue(f"there is no script {excerpt(program)} in {host.cwd}", "Give its path from there")
    if not facts.is_executable:
        return BadValue(f"the script {excerpt(program)} has no execute bit", "Run chmod +x on it")
    if (line := host.first_line(program)).startswith(b"#!") and line.endswith(b"\r\n"):
        cause = f"the script {excerpt(program)} has Windows (CRLF) line ends, so it cannot start"
        return BadValue(cause, "Convert it, with dos2unix for one")
    return None
