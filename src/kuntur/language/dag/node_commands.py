"""The commands that say something of a node, or of ALL_NODES. Each reads its line into a change."""

import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, cast

from kuntur.errors import Location
from kuntur.language.dag.model import Node, Script, ScriptKind, Tolerance, Variable
from kuntur.language.dag.words import Words, keyword
from kuntur.language.mistakes import BadValue, excerpt

ALL_NODES = "ALL-NODES"

Change = Callable[[Node], None]

_VARIABLE_NAME = re.compile(r"(?!queue)\+?[\w.]+", re.ASCII | re.IGNORECASE)


class Line(NamedTuple):
    """`prefix` is that of the splice that the line is in."""

    words: Words
    where: Location
    prefix: str

    def node(self) -> str:
        return self.words.word("the node's name")

    def category(self) -> str:
        name = self.words.word("the category's name")
        return name if name.startswith("+") else self.prefix + name


def _setting(**fields: object) -> Change:
    def change(node: Node) -> None:
        for name, value in fields.items():
            setattr(node, name, value)

    return change


def _vars(line: Line) -> tuple[str, Change]:
    node, place = line.node(), line.words.option("PREPEND", "APPEND")
    variables = {}
    for name, value in line.words.pairs():
        if not _VARIABLE_NAME.fullmatch(name):
            raise BadValue(
                f"{excerpt(name)!r} cannot be a variable's name",
                "Use letters, digits and _, and do not begin with queue",
            )
        name = name.replace("+", "MY.")
        is_appended = place == "APPEND" if place else None
        variables[name.lower()] = Variable(name, value, line.where, is_appended, keyword(node) == ALL_NODES)
    return node, lambda node: node.variables.update(variables)


def _script(line: Line) -> tuple[str, Change]:
    words, script = line.words, Script([], line.where)
    while option := words.option("DEFER", "DEBUG"):
        if option == "DEFER":
            status, seconds = words.integer("the status"), words.integer("the time", 0)
            script = script._replace(defer_status=status, defer_seconds=seconds)
        else:
            file, stream = words.word("the file"), words.choice("the stream", "STDOUT", "STDERR", "ALL")
            script = script._replace(debug_file=file, debug_stream=stream)
    kind = cast(ScriptKind, words.choice("the kind of script", "PRE", "POST", "HOLD"))
    # As in HTCondor, quotes group nothing among the arguments.
    node, script = line.node(), script._replace(words=[words.word("the program"), *words.rest().split()])
    return node, lambda node: node.scripts.update({kind: script})


def _retry(line: Line) -> tuple[str, Change]:
    node, retries = line.node(), line.words.integer("the number of retries", 0)
    unless = line.words.integer("the exit value") if line.words.option("UNLESS-EXIT") else None
    return node, _setting(retries=retries, unless_exit=unless)


def _abort(line: Line) -> tuple[str, Change]:
    node, value = line.node(), line.words.integer("the exit value")
    returned = line.words.integer("the DAG's exit value", 0, 255) if line.words.option("RETURN") else None
    return node, _setting(abort_on=value, abort_return=returned)


def _tolerance(line: Line) -> tuple[str, Change]:
    node, amount = line.node(), line.words.word("the number of failures")
    is_percentage = amount.endswith("%") or bool(line.words.option("%"))
    failures = line.words.number(amount.removesuffix("%"), "the number of failures", 0)
    manner = line.words.option("FAIL-FAST", "WAIT")
    return node, _setting(tolerance=Tolerance(failures, is_percentage, manner != "WAIT" if manner else None))


def _save_point(line: Line) -> tuple[str, Change]:
    node, given = line.node(), line.words.take()

    def change(node: Node) -> None:
        node.save_file = given or f"{node.name}-{os.path.basename(line.where.file)}.save"

    return node, change


class NodeCommand(NamedTuple):
    usage: str
    read: Callable[[Line], tuple[str, Change]]
    suits_final: bool = True


NODE_COMMANDS: Mapping[str, NodeCommand] = {
    "VARS": NodeCommand('VARS node [PREPEND | APPEND] name="value"...', _vars),
    "SCRIPT": NodeCommand(
        "SCRIPT [DEFER status seconds] [DEBUG file STDOUT | STDERR | ALL] PRE | POST | HOLD node program...",
        _script,
    ),
    "RETRY": NodeCommand("RETRY node count [UNLESS-EXIT value]", _retry, suits_final=False),
    "ABORT-DAG-ON": NodeCommand("ABORT-DAG-ON node value [RETURN value]", _abort, suits_final=False),
    "PRE-SKIP": NodeCommand(
        "PRE_SKIP node status",
        lambda line: (line.node(), _setting(pre_skip=line.words.integer("the status", 1, 255))),
    ),
    "PRIORITY": NodeCommand(
        "PRIORITY node number",
        lambda line: (line.node(), _setting(priority=line.words.integer("the priority"))),
        suits_final=False,
    ),
    "CATEGORY": NodeCommand(
        "CATEGORY node name",
        lambda line: (line.node(), _setting(category=line.category())),
        suits_final=False,
    ),
    "TOLERANCE": NodeCommand("TOLERANCE node failures[%] [FAIL-FAST | WAIT]", _tolerance),
    "SAVE-POINT-FILE": NodeCommand("SAVE_POINT_FILE node [file]", _save_point),
    "DONE": NodeCommand("DONE node", lambda line: (line.node(), _setting(is_done=True)), suits_final=False),
}
