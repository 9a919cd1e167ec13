"""Makes a node's jobs from its submit description, its VARS and what the DAG tells every node."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kuntur.errors import InputError
from kuntur.language.arguments import fenced
from kuntur.language.dag.model import Dag, Inline, Node
from kuntur.language.dag.rules import Rules
from kuntur.language.host import Host
from kuntur.language.lines import decode
from kuntur.language.macros import Macro
from kuntur.language.mistakes import excerpt, located
from kuntur.language.submit.clusters import ClusterBuilder, Options

PARENT_NAMES_LENGTH_MAX = 2000


class Heritage(NamedTuple):
    """What a DAG's own job passes on to its nodes. `commands` yield to a node's own."""

    cluster: int
    nodes_log: str
    commands: dict[str, str]


class Moment(NamedTuple):
    retry: int = 0
    status: int = 0
    failed_count: int = 0


def literal(text: str) -> str:
    """Text as the value of a macro that expands to just that."""
    return text.replace("$", "$(DOLLAR)")


class NodeJobs:
    def __init__(self, dag: Dag, rules: Rules, heritage: Heritage) -> None:
        self._dag = dag
        self._rules = rules
        self._heritage = heritage

    def builder(self, host: Host, node: Node, moment: Moment, number: Callable[[], int]) -> ClusterBuilder:
        """`host` starts at the node's directory."""
        before, after = list(self._leading(node, moment)), list(self._trailing(node))
        for name, value, where, is_appended, _ in node.variables.values():
            is_late = self._rules.appends_vars if is_appended is None else is_appended
            (after if is_late else before).append(Macro(name, value, where))
        needs_queue = not isinstance(node.description, Inline)
        optional = [key for key, variable in node.variables.items() if variable.is_for_all]
        options = Options(before=before, after=after, optional=optional, needs_queue=needs_queue)
        return ClusterBuilder(host, options, number)

    def _leading(self, node: Node, moment: Moment) -> Iterator[Macro]:
        parents = self._parent_names(node)
        macros = {
            "JOB": node.name,
            "RETRY": moment.retry,
            "DAG_STATUS": moment.status,
            "FAILED_COUNT": moment.failed_count,
            "DAG_PARENT_NAMES": parents,
            "MY.DAGParentNodeNames": fenced([parents]),
            **self._heritage.commands,
        }
        if priority := self._rules.priority + node.priority:
            macros["priority"] = priority
        return (Macro(name, literal(str(value)), node.where) for name, value in macros.items())

    def _trailing(self, node: Node) -> Iterator[Macro]:
        macros = {
            "dag_node_name": node.name,
            "DAGManJobId": str(self._heritage.cluster),
            "MY.DAGManJobId": str(self._heritage.cluster),
            "submit_event_notes": f"DAG Node: {node.name}",
            "dagman_log": self._heritage.nodes_log,
        }
        if self._rules.suppresses_mail:
            macros["notification"] = "never"
        if self._rules.suppresses_logs:
            macros["log"] = ""
        return (Macro(name, literal(value), node.where) for name, value in macros.items())

    def _parent_names(self, node: Node) -> str:
        """As in HTCondor, a list that is too long is left empty."""
        names: dict[str, None] = {}
        length = 0
        for number in node.inbound:
            for parent in self._dag.joins[number].parents:
                if (name := self._dag.nodes[parent].name) not in names:
                    names[name] = None
                    length += len(name) + 1
                if length > PARENT_NAMES_LENGTH_MAX:
                    return ""
        return ",".join(names)


def read_description(builder: ClusterBuilder, host: Host, node: Node, file: str | Inline) -> None:
    """`file` is the node's description or, for a sub-DAG, the submit file of its job."""
    if isinstance(file, Inline):
        builder.read(file.text, file.where.file, first_line=file.where.line)
    else:
        with located(node.where):
            data = host.read(file)
        shown = os.path.join(node.directory, file)
        builder.read(decode(data, shown), file, shown_as=shown)
    if builder.cluster_count != 1:
        many = builder.cluster_count > 1
        raise InputError(
            node.where,
            cause="its description queues " + ("several executables or universes" if many else "no jobs"),
            remedy="Give each a node of its own" if many else "Mark the node NOOP if it has nothing to do",
        )


def blamed(node: Node, mistake: InputError) -> InputError:
    """Many nodes may share the file that the mistake is in."""
    place = "" if str(mistake.where) == str(node.where) else f" ({node.where})"
    cause = f"node {excerpt(node.name)}{place}: {mistake.cause}"
    return InputError(mistake.where, cause=cause, remedy=mistake.remedy)
