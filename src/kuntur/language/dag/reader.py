"""Reads DAG files, with all that they include and splice, into one graph."""

import os
import sys
from collections import ChainMap, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from kuntur.errors import InputError, Location
from kuntur.language.dag.dag_commands import DAG_COMMANDS, REFUSALS
from kuntur.language.dag.graph import measure_depths
from kuntur.language.dag.model import Dag, Inline, Join, Node, Role
from kuntur.language.dag.node_commands import ALL_NODES, NODE_COMMANDS, Line
from kuntur.language.dag.words import Words, keyword
from kuntur.language.host import Host
from kuntur.language.lines import Lines, decode
from kuntur.language.mistakes import BadValue, Warnings, closest, excerpt, located

NESTING_MAX = 50
# All in all, and what is spliced twice counts twice.
LIMITS = {"nodes": 1_000_000, "files": 100_000, "characters": 256 << 20, "mentions of nodes": 20_000_000}

_NODE_USAGES = {
    "JOB": "JOB name file [DIR directory] [NOOP] [DONE]",
    "SUBDAG": "SUBDAG EXTERNAL name file [DIR directory] [NOOP] [DONE]",
    "FINAL": "FINAL name file [DIR directory] [NOOP]",
    "SERVICE": "SERVICE name file [DIR directory] [NOOP]",
}
_OTHER_USAGES = {
    "SPLICE": "SPLICE name file [DIR directory]",
    "INCLUDE": "INCLUDE file",
    "SUBMIT-DESCRIPTION": "SUBMIT-DESCRIPTION name {, then its lines, then }",
    "PARENT": "PARENT node... CHILD node...",
    "WEAK": "WEAK PARENT node... CHILD node...",
}
USAGES = {
    **_NODE_USAGES,
    **_OTHER_USAGES,
    **{name: command.usage for table in (NODE_COMMANDS, DAG_COMMANDS) for name, command in table.items()},
}
_SUGGESTIONS_AMONG = 2000


def read_dag(
    host: Host, files: Sequence[str], warnings: Warnings, *, uses_dag_dir: bool = False, base: str = ""
) -> Dag:
    """Paths start at `base` or, with `uses_dag_dir`, at each file's own directory."""
    reader = _Reader(host, Dag(list(files)), warnings)
    for number, file in enumerate(files):
        directory, name = os.path.split(os.path.join(base, file)) if uses_dag_dir else (base, file)
        with located(Location(file)):
            reader.read_scope(_Scope(f"{number}." if len(files) > 1 else "", directory), name)
    if not reader.dag.nodes:
        raise InputError(Location(files[0]), cause="the DAG has no nodes", remedy="Add a line: JOB name file")
    measure_depths(reader.dag)
    return reader.dag


def looks_like_dag(text: str, name: str = "") -> bool:
    """By its first statement, since names are no guide. The name counts only if that is of neither kind."""
    first, second, *_ = [*next(filter(_is_statement, Lines(text, "")), "").split(maxsplit=2), "", ""]
    if "=" in first or second.startswith(("=", ":", "@=", "+=")):
        return False
    return keyword(first) in USAGES or name.lower().endswith(".dag")


def _is_statement(text: str) -> bool:
    return not text.startswith("//")


@dataclass(slots=True)
class _Scope:
    """A DAG file with all that it includes. `later` has the lines that may name nodes that come after them.

    `splices` has each splice's initial nodes and its terminal ones.
    """

    prefix: str
    directory: str
    is_splice: bool = False
    descriptions: ChainMap[str, Inline] = field(default_factory=ChainMap)
    nodes: list[Node] = field(default_factory=list)
    splices: dict[str, tuple[list[int], list[int]]] = field(default_factory=dict)
    later: deque[tuple[str, str, Location]] = field(default_factory=deque)


class _Reader:
    def __init__(self, host: Host, dag: Dag, warnings: Warnings) -> None:
        self.dag = dag
        self._host = host
        self._warnings = warnings
        self._open: list[str] = []
        self._left = dict(LIMITS)

    def read_scope(self, scope: _Scope, file: str) -> None:
        self._read_file(scope, file)
        for node in scope.nodes if scope.descriptions else ():
            if node.role is not Role.SUBDAG and isinstance(node.description, str):
                node.description = scope.descriptions.get(node.description, node.description)
        while scope.later:
            command, text, where = scope.later.popleft()
            try:
                self._apply(scope, command, Line(words := Words(text, USAGES[command]), where, scope.prefix))
                words.end()
            except BadValue as mistake:
                raise mistake.at(where) from None

    def _spend(self, what: str, amount: int) -> None:
        self._left[what] -= amount
        if self._left[what] < 0:
            raise BadValue(
                f"the DAG is over the limit of {LIMITS[what]:,} {what}", "Move parts of it into sub-DAGs"
            )

    def _read_file(self, scope: _Scope, file: str) -> None:
        path = os.path.normpath(os.path.join(scope.directory, file))
        if path in self._open or len(self._open) >= NESTING_MAX:
            raise BadValue(
                f"{excerpt(path)} brings in itself, or files are nested more than {NESTING_MAX} deep",
                "Look through the INCLUDE and SPLICE lines that lead here",
            )
        self._spend("files", 1)
        text = decode(self._host.read(path), path)
        self._spend("characters", len(text))
        self._open.append(path)
        lines = Lines(text, path)
        for statement in filter(_is_statement, lines):
            where = lines.where
            try:
                self._read_statement(scope, Line(Words(statement), where, scope.prefix), lines)
            except BadValue as mistake:
                raise mistake.at(where) from None
        self._open.pop()

    def _read_statement(self, scope: _Scope, line: Line, lines: Lines) -> None:
        words = line.words
        first = words.take()
        if (command := keyword(first)) not in USAGES:
            raise _unknown_command(first, words.rest())
        words.usage = USAGES[command]
        if command in _NODE_USAGES:
            self._add_node(scope, Role(command), line, lines)
        elif command == "SUBMIT-DESCRIPTION":
            name, opening = words.word("the name"), words.word("the {")
            if not _opens_inline(opening):
                raise words.mistake(f"the description cannot begin with {excerpt(opening)!r}")
            scope.descriptions[name], rest = _inline(opening, words, lines)
            rest.end()
        elif command == "INCLUDE":
            file = words.word("the file")
            words.end()
            self._read_file(scope, file)
        elif command == "SPLICE":
            self._splice(scope, words)
        else:
            scope.later.append((sys.intern(command), words.rest(), line.where))

    def _new_name(self, scope: _Scope, words: Words) -> str:
        name = words.word("the name")
        if keyword(name) in ("PARENT", "CHILD", ALL_NODES) or len(name.split()) != 1:
            raise BadValue(f"{excerpt(name)!r} cannot be a name", "Choose one word that is not a keyword")
        if earlier := self.dag.by_name.get(scope.prefix + name):
            raise BadValue(
                f"there is already a node {excerpt(name)}, at {earlier.where}", "Rename one of them"
            )
        if name in scope.splices:
            raise BadValue(f"there is already a splice {excerpt(name)}", "Rename one of them")
        return name

    def _add_node(self, scope: _Scope, role: Role, line: Line, lines: Lines) -> None:
        words = line.words
        if role is Role.SUBDAG:
            words.choice("the word after SUBDAG", "EXTERNAL")
        name, file = scope.prefix + self._new_name(scope, words), words.word("the file")
        node = Node(len(self.dag.nodes), name, role, sys.intern(file), line.where, scope.directory)
        if role is not Role.SUBDAG and _opens_inline(file):
            node.description, words = _inline(file, words, lines)
        while option := words.option("DIR", "NOOP", *["DONE"] * (role is not Role.FINAL)):
            if option == "DIR":
                node.directory = os.path.join(scope.directory, words.word("the directory"))
            node.is_noop |= option == "NOOP"
            node.is_done |= option == "DONE"
        words.end()
        if role is Role.FINAL:
            if self.dag.final:
                raise BadValue(f"there is already a FINAL node, at {self.dag.final.where}", "Keep one")
            if scope.is_splice:
                raise BadValue("a splice cannot have a FINAL node", "Use SUBDAG EXTERNAL for this file")
            self.dag.final = node
        self._spend("nodes", 1)
        scope.nodes.append(node)
        self.dag.nodes.append(node)
        self.dag.by_name[name] = node

    def _splice(self, scope: _Scope, words: Words) -> None:
        name, file = self._new_name(scope, words), words.word("the file")
        directory = os.path.join(scope.directory, words.word("the directory") if words.option("DIR") else "")
        words.end()
        first = len(self.dag.nodes)
        self.read_scope(
            _Scope(f"{scope.prefix}{name}+", directory, True, scope.descriptions.new_child()), file
        )
        nodes = [node for node in self.dag.nodes[first:] if node.role is not Role.SERVICE]
        scope.splices[name] = (
            [node.index for node in nodes if not node.inbound],
            [node.index for node in nodes if not node.outbound],
        )

    def _apply(self, scope: _Scope, command: str, line: Line) -> None:
        if command in NODE_COMMANDS:
            name, change = NODE_COMMANDS[command].read(line)
            if keyword(name) == ALL_NODES:
                nodes = [node for node in scope.nodes if node.role in (Role.JOB, Role.SUBDAG)]
                self._spend("mentions of nodes", len(nodes))
            else:
                nodes = [self._node(scope, name)]
                if nodes[0].role is Role.FINAL and not NODE_COMMANDS[command].suits_final:
                    raise BadValue(f"{command} does not apply to the FINAL node", "Remove this line")
            for node in nodes:
                change(node)
        elif command not in DAG_COMMANDS:
            self._join(scope, line, is_weak=command == "WEAK")
        elif not scope.is_splice or DAG_COMMANDS[command].counts_in_a_splice:
            DAG_COMMANDS[command].read(self.dag, line, scope.directory)
        else:
            line.words.rest()
            cause = f"{line.words.usage.split()[0]} has no effect in a splice"
            self._warnings.add(line.where, cause=cause, remedy="Put it in the outermost DAG")

    def _node(self, scope: _Scope, name: str) -> Node:
        if node := self.dag.by_name.get(scope.prefix + name):
            return node
        if name in scope.splices:
            raise BadValue(
                f"{excerpt(name)} is a splice, not a node", "Name a node in it, or use SUBDAG EXTERNAL"
            )
        if name.startswith("#"):
            raise BadValue(f"there is no node {excerpt(name)}", "Put a comment on a line of its own")
        known = {
            (own := n.name.removeprefix(scope.prefix)).lower(): own for n in scope.nodes[:_SUGGESTIONS_AMONG]
        }
        likely = closest(name, known)
        remedy = (
            f"If you meant {known[likely]}, correct it" if likely else "Correct the name, or add its JOB line"
        )
        raise BadValue(f"there is no node {excerpt(name)}", remedy)

    def _join(self, scope: _Scope, line: Line, *, is_weak: bool) -> None:
        if is_weak:
            line.words.choice("the word after WEAK", "PARENT")
        names = line.words.take_all()
        middle = next((index for index, name in enumerate(names) if name.upper() == "CHILD"), 0)
        if not 0 < middle < len(names) - 1:
            raise line.words.mistake("there must be a parent, the word CHILD and a child")
        parents, children = self._side(scope, names[:middle], 1), self._side(scope, names[middle + 1 :], 0)
        if parents and children:
            number = len(self.dag.joins)
            for index in parents:
                self.dag.nodes[index].outbound.append(number)
            for index in children:
                self.dag.nodes[index].inbound.append(number)
            self.dag.joins.append(Join(parents, children, line.where, is_weak))

    def _side(self, scope: _Scope, names: list[str], end_of_splice: int) -> list[int]:
        side: list[int] = []
        for name in dict.fromkeys(names):
            if name in scope.splices:
                side += scope.splices[name][end_of_splice]
            elif (node := self._node(scope, name)).role in (Role.FINAL, Role.SERVICE):
                cause = f"the {node.role.value} node {excerpt(name)} cannot have parents or children"
                raise BadValue(cause, "Leave it out of this line")
            else:
                side.append(node.index)
        self._spend("mentions of nodes", len(side))
        return side


def _unknown_command(word: str, rest: str) -> BadValue:
    if refusal := REFUSALS.get(keyword(word)):
        return BadValue(refusal.cause, refusal.remedy)
    if "=" in word or rest.startswith("=") or word.lower() == "queue":
        remedy = "This looks like a submit file, for which there is `kuntur submit`"
    elif likely := closest(keyword(word), map(str.lower, USAGES)):
        remedy = f"If you meant {USAGES[likely.upper()].split()[0]}, correct it"
    else:
        remedy = "Put # before a comment, and \\ at the end of a line that goes on"
    return BadValue(f"{excerpt(word)!r} is not a DAG command", remedy)


def _opens_inline(word: str) -> bool:
    return word == "{" or (word.startswith("@=") and len(word) > 2)


def _inline(opening: str, words: Words, lines: Lines) -> tuple[Inline, Words]:
    """The description, with its lines in their places, and the words after its end."""
    words.end()
    closing, start = "}" if opening == "{" else f"@{opening[2:]}", lines.where
    body: list[str] = []
    for text in lines:
        if text.split(maxsplit=1)[0] == closing:
            return Inline("\n".join(body), start), Words(text.removeprefix(closing), words.usage)
        body += [""] * (lines.where.line - start.line - len(body))
        body.append(text)
    raise BadValue("this description never ends", f"Put {excerpt(closing)} on a line of its own after it")
