"""Rescue files and save points: which nodes a DAG has done."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from kuntur.errors import Location
from kuntur.language.dag.model import Dag, Node
from kuntur.language.dag.node_commands import NODE_COMMANDS, Line
from kuntur.language.dag.words import Words, keyword
from kuntur.language.host import Host
from kuntur.language.lines import Lines, decode
from kuntur.language.mistakes import BadValue, Warnings, excerpt, located


def rescue_name(files: Sequence[str], number: int) -> str:
    return f"{files[0]}{'_multi' * (len(files) > 1)}.rescue{number:03}"


def rescue_numbers(host: Host, files: Sequence[str]) -> list[int]:
    """Those that exist, in order."""
    directory, stem = os.path.split(rescue_name(files, 0).removesuffix("000"))
    pattern = re.compile(re.escape(stem) + "(?!000)([0-9]{3})")
    return [int(match[1]) for name in host.list_files(directory) if (match := pattern.fullmatch(name))]


def save_path(name: str) -> str:
    return name if os.path.dirname(name) else os.path.join("save_files", name)


def apply_rescue(host: Host, dag: Dag, path: str, warnings: Warnings, *, resets_retries: bool) -> None:
    """A node that is no longer in the DAG is passed over, since people mend a DAG before they rerun it."""
    with located(Location(path)):
        lines = Lines(decode(host.read(path), path), path)
    for text in lines:
        with located(where := lines.where):
            words = Words(text)
            if (command := keyword(words.take())) not in ("DONE", "RETRY"):
                raise BadValue(
                    f"{excerpt(text)!r} is neither DONE nor RETRY", "Put it in the DAG file itself"
                )
            words.usage = NODE_COMMANDS[command].usage
            name, change = NODE_COMMANDS[command].read(Line(words, where, ""))
            words.end()
        if (node := dag.by_name.get(name)) is None:
            warnings.add(
                where, cause=f"the DAG has no node {excerpt(name)} any more", topic="gone from the DAG"
            )
        elif node is not dag.final and (command == "DONE" or not resets_retries):
            change(node)


def rescue_lines(
    dag: Dag,
    done: Iterable[Node],
    failed: Sequence[Node],
    retries_left: Iterable[tuple[Node, int]],
    date: str,
) -> Iterator[str]:
    names = [node.name for node in done]
    yield "# Rescue DAG file, created after running\n"
    yield f"#   the {excerpt(dag.files[0])} DAG file\n# Created {date} UTC\n"
    yield "# Rescue DAG version: 2.0.1 (partial)\n#\n"
    yield f"# Total number of Nodes: {len(dag.nodes)}\n# Nodes premarked DONE: {len(names)}\n"
    yield f"# Nodes that failed: {len(failed)}\n#   "
    yield from (f"{node.name}," for node in failed)
    yield "<ENDLIST>\n\n"
    yield from (f"DONE {_word(name)}\n" for name in names)
    for node, left in retries_left:
        unless = "" if node.unless_exit is None else f" UNLESS-EXIT {node.unless_exit}"
        yield f"RETRY {_word(node.name)} {left}{unless}\n"


def _word(name: str) -> str:
    """A final backslash would continue the line, and a leading quote would be taken off."""
    is_plain = not name.endswith("\\") and not name.startswith(("'", '"'))
    return name if is_plain else '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'
