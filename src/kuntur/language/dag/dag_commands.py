"""The commands that say something of the DAG as a whole."""

import os
from collections.abc import Callable, Mapping
from typing import NamedTuple

from kuntur.classad.engine import is_attribute_name
from kuntur.language import values
from kuntur.language.arguments import split_old_environment
from kuntur.language.dag.model import Dag, DotFile, StatusFile, Variable
from kuntur.language.dag.node_commands import Line
from kuntur.language.mistakes import BadValue


def _max_jobs(dag: Dag, line: Line, directory: str) -> None:
    category = line.category()
    dag.limits[category] = line.words.integer("the limit", 1)


def _config(dag: Dag, line: Line, directory: str) -> None:
    path = os.path.normpath(os.path.join(directory, line.words.word("the file")))
    if dag.config and dag.config[0] != path:
        raise BadValue(f"{dag.config[1]} has named another configuration file", "Keep one of the two")
    dag.config = (path, line.where)


def _status_file(dag: Dag, line: Line, directory: str) -> None:
    words = line.words
    file = StatusFile(words.word("the file"))
    while words.peek() and not words.peek().startswith("#"):
        if words.option("ALWAYS-UPDATE"):
            file = file._replace(is_always_updated=True)
        else:
            file = file._replace(seconds=words.integer("the time between updates", 0))
    dag.status_file = dag.status_file or file


def _dot(dag: Dag, line: Line, directory: str) -> None:
    words = line.words
    file = DotFile(words.word("the file"))
    while option := words.option("UPDATE", "DONT-UPDATE", "OVERWRITE", "DONT-OVERWRITE", "INCLUDE"):
        if option == "INCLUDE":
            file = file._replace(header_file=words.word("the header's file"))
        elif option.endswith("UPDATE"):
            file = file._replace(is_updated=option == "UPDATE")
        else:
            file = file._replace(is_overwritten=option == "OVERWRITE")
    dag.dot_file = file


def _jobstate_log(dag: Dag, line: Line, directory: str) -> None:
    path = line.words.word("the file")
    dag.jobstate_log = dag.jobstate_log or path


def _attribute(dag: Dag, line: Line, directory: str) -> None:
    name, _, value = map(str.strip, line.words.rest().partition("="))
    if not is_attribute_name(name) or not value:
        raise line.words.mistake("this does not set an attribute")
    if "$" not in value:
        values.expression(value)
    dag.attributes.append(Variable(name, value, line.where))


def _environment(dag: Dag, line: Line, directory: str) -> None:
    is_given, text = line.words.choice("the action", "GET", "SET") == "SET", line.words.rest()
    if not text:
        raise line.words.mistake("there is no variable")
    if is_given:
        dag.environment |= split_old_environment(text)
    else:
        dag.imported += text.replace(",", " ").split()


class DagCommand(NamedTuple):
    usage: str
    read: Callable[[Dag, Line, str], None]
    counts_in_a_splice: bool = False


DAG_COMMANDS: Mapping[str, DagCommand] = {
    "MAXJOBS": DagCommand("MAXJOBS category limit", _max_jobs, counts_in_a_splice=True),
    "CONFIG": DagCommand("CONFIG file", _config),
    "NODE-STATUS-FILE": DagCommand("NODE_STATUS_FILE file [seconds] [ALWAYS-UPDATE]", _status_file),
    "DOT": DagCommand("DOT file [UPDATE] [DONT-OVERWRITE] [INCLUDE file]", _dot),
    "JOBSTATE-LOG": DagCommand("JOBSTATE_LOG file", _jobstate_log),
    "SET-JOB-ATTR": DagCommand("SET_JOB_ATTR name = expression", _attribute),
    "ENV": DagCommand("ENV GET name... or ENV SET name=value;name=value", _environment),
}
_NO_PINS = BadValue(
    "Kuntur does not connect splices by pins", "Write PARENT and CHILD with splice+node names"
)
REFUSALS: Mapping[str, BadValue] = {
    "REJECT": BadValue("this line forbids running the DAG", "Remove it if the DAG is fit to run"),
    "PROVISIONER": BadValue(
        "Kuntur has no PROVISIONER nodes", "Use a SERVICE node, or a JOB that is a parent of the others"
    ),
    "CONNECT": _NO_PINS,
    "PIN-IN": _NO_PINS,
    "PIN-OUT": _NO_PINS,
}
