"""Warnings about lines that are legal but probably not what their author meant."""

import re
from collections.abc import Mapping

from kuntur.errors import Location
from kuntur.language.arguments import FENCE
from kuntur.language.macros import Macros
from kuntur.language.mistakes import BadValue, Warnings, closest, excerpt
from kuntur.language.submit.commands import COMMAND_BY_KEY, COMMANDS

UNUSED_LINES_SHOWN_MAX = 20

# A DAG defines these for each node, whether or not its submit file wants them.
_SET_BY_DAGS = ("job", "retry", "dag_status", "failed_count", "dag_parent_names")
# Older parallel submit files name one. Every pool is one.
_DEDICATED_SCHEDULER = "DedicatedScheduler@"
_DAG_KEYWORDS = ("job", "parent", "subdag", "splice", "script", "vars", "final", "submit-description")
_FILE_COMMANDS = ("executable", "input", "output", "error", "log", "initialdir")
_FOREIGN_COMMAND = re.compile(
    r"(?:arc|azure|cloud_label|ec2|gce|grid|jar|java_vm|vm|xen)_.*|batch_(?:extra.*|project|queue|runtime)"
    r"|.*_oauth_(?:permissions|resource).*|rendezvousdir|wantnametag"
)
_TRAILING_COMMENT = re.compile(r"\s#\s")


def not_understood(line: str) -> BadValue:
    first = line.split(maxsplit=1)[0].lower().rstrip(":")
    cause = f"{excerpt(line)!r} is neither `name = value` nor a queue statement"
    if first in _DAG_KEYWORDS:
        return BadValue(cause, "This looks like a DAG file, for which there is `kuntur submit_dag`")
    if first == "+":
        return BadValue(cause, "Remove the space after the +")
    if first in COMMAND_BY_KEY or first.startswith("+"):
        return BadValue(cause, f"Put = after {excerpt(first)}")
    if closest(first, ["queue"]):
        return BadValue(cause, "If you meant queue, correct it")
    return BadValue(cause, "Put # before a comment, and \\ at the end of a line that goes on")


def warn_of_stray_text(macros: Macros, warnings: Warnings) -> None:
    for key, macro in macros.defined.items():
        command = COMMAND_BY_KEY.get(key)
        if (
            command not in (None, "shell")
            and FENCE not in macro.text
            and _TRAILING_COMMENT.search(macro.text)
        ):
            cause, remedy = "the # and what follows it are part of the value", "Put a comment on its own line"
        elif command in _FILE_COMMANDS and macro.text.startswith('"'):
            cause, remedy = "the quotes are part of the file's name", "Leave them out; spaces need none"
        else:
            continue
        warnings.add(macro.where, cause=f"{macro.name}: {cause}", remedy=remedy)


def warn_of_unused(macros: Macros, variables: Mapping[str, Location], warnings: Warnings) -> None:
    """`macros.recent` holds what was defined after the last `queue` statement."""
    idle = [
        (key, macro)
        for key, macro in macros.defined.items()
        if key in macros.recent or not (key in macros.used or "." in key or key in _SET_BY_DAGS)
        if not _goes_without_saying(key, macro.text)
    ]
    for index, (key, macro) in enumerate(idle):
        cause = f"the line '{macro.name} = {excerpt(macro.text)}' was unused"
        if index >= UNUSED_LINES_SHOWN_MAX:
            warnings.add(macro.where, cause=cause, topic="unused lines")
        elif key in macros.recent:
            warnings.add(macro.where, cause=cause, remedy="Move it above the last queue statement")
        else:
            warnings.add(macro.where, cause=cause, remedy=_remedy_for_unused(key, macro.name))
    for name, where in variables.items():
        if name.lower() not in macros.used:
            remedy = f"Refer to it as $({name})"
            warnings.add(
                where, cause=f"the queue variable {name} was unused", remedy=remedy, topic="variables"
            )


def _goes_without_saying(key: str, text: str) -> bool:
    if COMMAND_BY_KEY.get(key) == "machine_count":
        return text == "1"  # Nextflow and Parsl write this for vanilla jobs.
    return key == "scheduler" and _DEDICATED_SCHEDULER in text


def _remedy_for_unused(key: str, name: str) -> str:
    if COMMAND_BY_KEY.get(key) == "machine_count":
        return "Only a job with universe = parallel gets more than one machine"
    if key in COMMAND_BY_KEY:
        return "Another line overrides it, or it does not apply to this kind of job"
    if _FOREIGN_COMMAND.fullmatch(key):
        return "It is for a universe or a credential service that Kuntur does not have"
    if likely := closest(key, COMMANDS):
        return f"If you meant {likely}, correct it"
    return (
        f"It is not a command; write +{name} for an attribute of your own, or $({name}) to use it as a macro"
    )
