"""Node 0's part: holds a line to every other agent, and runs the launcher."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kuntur.cli.mpi import processes
from kuntur.cli.mpi.messages import Contact, Finish, Lead, connect
from kuntur.errors import KunturError
from kuntur.system.wire import Wire

CALLS_AT_ONCE = 32
PROBLEMS_SHOWN = 5
# When a node goes, the launcher usually notices too, and has more to say about it.
LAST_WORDS_SECONDS = 8


@contextmanager
def leading(contacts: Mapping[int, Contact], sandbox: str) -> Iterator[dict[int, Wire | str]]:
    """Each node's line, or why there is none. Leaving dismisses the agents, also after a failure."""

    def lead(contact: Contact) -> Wire | str:
        if not contact.endpoint:
            return contact.problem or "It did not say its address in time. Raise -timeout."
        try:
            (wire := connect(contact)).send(Lead(os.fsencode(sandbox)))
        except OSError as error:
            return (
                f"Node 0 cannot reach it at {contact.endpoint}: {error.strerror or error}. "
                "Let the machines connect to each other's ports, or choose another -network."
            )
        return wire

    with ThreadPoolExecutor(CALLS_AT_ONCE) as threads:
        lines = dict(zip(contacts, threads.map(lead, contacts.values()), strict=True))
    try:
        yield lines
    finally:
        for line in lines.values():
            if isinstance(line, Wire):
                with line, suppress(OSError):
                    line.send(Finish())


def refuse(problems: Mapping[int, str]) -> KunturError:
    nodes_by_text: dict[str, list[str]] = {}
    for node, text in sorted(problems.items()):
        nodes_by_text.setdefault(text, []).append(str(node))
    told = [
        f"Node{'s' * (len(nodes) > 1)} {', '.join(nodes)}: {text}" for text, nodes in nodes_by_text.items()
    ]
    more = [f"And {len(told) - PROBLEMS_SHOWN} more."] * (len(told) > PROBLEMS_SHOWN)
    return KunturError("\n  ".join(["MPI cannot start.", *told[:PROBLEMS_SHOWN], *more]))


async def launch(
    argv: Sequence[str], environment: Mapping[str, str], lines: Mapping[int, Wire], failures: Path
) -> int:
    loop = asyncio.get_running_loop()
    trouble: asyncio.Future[str] = loop.create_future()

    def notice(descriptor: int, text: str) -> None:
        loop.remove_reader(descriptor)
        if not trouble.done():
            trouble.set_result(text)

    def notice_failure() -> None:
        node = os.read(pipe, 4096).split()[0].decode()
        notice(pipe, f"MPI's daemon on node {node} failed. Check that MPI is installed there as on node 0.")

    pipe = os.open(failures, os.O_RDWR | os.O_NONBLOCK)
    loop.add_reader(pipe, notice_failure)
    # An agent says nothing on this line, so any news is of its end.
    for node, line in lines.items():
        text = f"Node {node} ended while MPI was running. `kuntur why` says how."
        loop.add_reader(line.connection.fileno(), notice, line.connection.fileno(), text)
    process = await asyncio.create_subprocess_exec(*argv, env=environment, process_group=0)
    try:
        exited = asyncio.create_task(process.wait())
        news: list[asyncio.Future[Any]] = [exited, trouble]
        await asyncio.wait(news, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([exited], timeout=LAST_WORDS_SECONDS)
        if exited.done():
            return processes.shell_status(exited.result())
        raise KunturError(trouble.result())
    finally:
        await processes.stop(process)
