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
    """`rules_for` gives a sub-DAG's rules, which its CONFIG line may change."""

    def __init__(
        self, host: Host, rules_for: Callable[[Dag], Rules], warnings: Warnings, uses_dag_dir: bool
    ) -> None:
        self._host = host
        self._rules_for = rules_for
        self._warnings = warnings
        self._uses_dag_dir = uses_dag_dir
        self._nodes = 0
        self._seen: set[object] = set()
        # Each with whether other things will have run before any of its nodes.
        self._dags: list[tuple[Dag, Rules, bool]] = []

    def inspect(self, dag: Dag, rules: Rules) -> None:
        """Raises InputError. Sub-DAGs whose files are there are looked at too."""
        self._dags.append((dag, rules, False))
        while self._dags:
            dag, rules, comes_later = self._dags.pop()
            jobs = NodeJobs(dag, rules, Heritage(1, os.devnull, {}))
            for node in dag.nodes:
                is_new = (kind := (os.path.normpath(node.directory), node.description)) not in self._seen
                limit = NODES_MAX if is_new else NODES_IN_FULL * (node.role is not Role.SUBDAG)
                if not node.is_done and self._nodes < limit:
                    self._nodes += 1
                    self._seen.add(kind)
                    self._inspect_node(jobs, node, comes_later or bool(node.inbound) or node is dag.final)

    def _inspect_node(self, jobs: NodeJobs, node: Node, follows: bool) -> None:
        directory = os.path.normpath(os.path.join(self._host.cwd, node.directory))
        host, has_pre = _HarmlessHost(cwd=directory, environ=self._host.environ), "PRE" in node.scripts
        for script in node.scripts.values():
            if obstacle := _obstacle(host, script.words[0]):
                self._warnings.add(script.where, cause=obstacle.cause, remedy=obstacle.remedy)
        try:
            if not node.is_noop:
                self._inspect_description(host, jobs, node, follows or has_pre)
        except NeedsCommand:
            pass
        except InputError as error:
            mistake = blamed(node, error)
            if not has_pre and not (follows and host.has_missed):
                raise mistake from None
            remedy = "The node will fail unless its PRE script or an earlier node mends that"
            self._warnings.add(mistake.where, cause=mistake.cause, remedy=remedy, topic="not yet")

    def _inspect_description(self, host: NotingHost, jobs: NodeJobs, node: Node, follows: bool) -> None:
        if node.role is Role.SUBDAG:
            file, outer = str(node.description), NotingHost(cwd=self._host.cwd)
            try:
                with located(node.where):
                    outer.read(os.path.join(node.directory, file))
                inner = read_dag(
                    outer, [file], self._warnings, uses_dag_dir=self._uses_dag_dir, base=node.directory
                )
            finally:
                host.has_missed |= outer.has_missed
            self._dags.append((inner, self._rules_for(inner), follows))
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
