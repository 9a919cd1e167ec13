"""What `kuntur mpirun` does on each node, from reading the job's environment to its exit status."""

import asyncio
import os
import re
import signal
import sys
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

from kuntur.cli.mpi import addresses, discovery, leader, ranks, remote_shell
from kuntur.cli.mpi.addresses import Address
from kuntur.cli.mpi.agent import Agent
from kuntur.cli.mpi.messages import Contact
from kuntur.cli.mpi.rendezvous import Rendezvous
from kuntur.client.chirp import JobLine
from kuntur.errors import KunturError
from kuntur.system.wire import Wire

# Other nodes outwait node 0, which can say who was missing.
EXTRA_PATIENCE_SECONDS = 30


class Wishes(NamedTuple):
    program: list[str]
    ranks: int | None
    launcher: str | None
    launcher_args: list[str]
    network: str | None
    timeout: int


class Place(NamedTuple):
    node: int
    nodes: int
    cpus: int
    sandbox: str
    spool: str

    @classmethod
    def from_environment(cls) -> "Place":
        try:
            node, nodes = (int(os.environ[f"_CONDOR_{name}"]) for name in ("PROCNO", "NPROCS"))
            sandbox, spool, machine_ad = (
                os.environ[f"_CONDOR_{name}"] for name in ("SCRATCH_DIR", "REMOTE_SPOOL_DIR", "MACHINE_AD")
            )
        except (KeyError, ValueError):
            raise KunturError(
                "`kuntur mpirun` works only inside a parallel job, with its environment. "
                "Run it from a job that has universe = parallel and a machine_count."
            ) from None
        if not (cpus := re.search(rb"(?im)^Cpus = ([0-9]+)$", Path(machine_ad).read_bytes())):
            raise KunturError(f"{machine_ad} does not give the node's Cpus. Leave that file as it is.")
        return cls(node, nodes, max(int(cpus[1]), 1), sandbox, spool)


class Node:
    """Raises KunturError if this node cannot run the program."""

    def __init__(self, wishes: Wishes, place: Place, folder: Path) -> None:
        self._place, self._folder, self._script = place, folder, folder / "rank"
        self._ranks = wishes.ranks or place.cpus
        if self._ranks > place.cpus:
            raise KunturError(
                f"-ranks-per-node {self._ranks} is more than the node's CPUs, {place.cpus}. "
                "Raise request_cpus."
            )
        self._program = [discovery.find_program(wishes.program[0]), *wishes.program[1:]]
        self.launcher = discovery.find_launcher(self._program[0], wishes.launcher)
        # On every node, since Open MPI 5's daemons look for it although they never call it.
        self._shell = remote_shell.install(folder)

    def environment(self, address: Address) -> dict[str, str]:
        """For MPI's launcher and daemons, whose files must not come back as the job's outputs.

        On a machine with an IPv6 address, Open MPI takes host "0" for its own, and starts those ranks itself.
        """
        own = {"TMPDIR": str(self._folder), ranks.SCRIPT_VARIABLE: str(self._script)}
        return {**os.environ, **self._settings(address), **self._shell, **own}

    def _settings(self, address: Address) -> dict[str, str]:
        return ranks.with_defaults(os.environ, self.launcher.family.settings(address, self._folder))

    def open(self, address: Address) -> tuple[Agent, Contact]:
        settings = self._settings(address) | ranks.thread_counts(os.environ, self._place.cpus, self._ranks)
        self._script.write_bytes(os.fsencode(ranks.script(self._program, os.getcwd(), os.environ, settings)))
        environment = self.environment(address) | {"SHELL": "/bin/sh"}
        agent = Agent(address.ip, self._folder, self._place.sandbox, environment)
        family = self.launcher.family.name
        return agent, Contact(
            self._place.node, agent.endpoint, agent.secret, self._ranks, family, *_standing()
        )


def _standing() -> tuple[str, str, str]:
    """A contact's host, kernel and compartment."""
    host = os.uname().nodename
    try:
        spaces = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("pid", "ipc")]
        return host, Path("/proc/sys/kernel/random/boot_id").read_text(), f"{os.getuid()} {spaces}"
    except OSError:
        return host, host, str(os.getuid())


def run(wishes: Wishes) -> int:
    place, line = Place.from_environment(), JobLine()
    signal.signal(signal.SIGTERM, _exit)
    with tempfile.TemporaryDirectory(
        prefix=".kuntur-mpi.", dir=place.sandbox, ignore_cleanup_errors=True
    ) as folder:
        return (_follow if place.node else _lead)(wishes, place, line, Path(folder))


def _exit(number: int, _frame: object) -> NoReturn:
    raise SystemExit(128 + number)


def _first_address(wishes: Wishes, line: JobLine) -> Address:
    if wishes.network:
        return addresses.named(wishes.network)
    return addresses.towards(line.connection.endpoint.host or addresses.LOOPBACK)


def _follow(wishes: Wishes, place: Place, line: JobLine, folder: Path) -> int:
    patience = wishes.timeout + min(wishes.timeout, EXTRA_PATIENCE_SECONDS)
    unheard = KunturError(
        f"Node 0 did not call within {patience} s. Its stderr may say why. Every node must run "
        "`kuntur mpirun`; if node 0 has work to do first, raise -timeout."
    )
    with line.files() as call:
        rendezvous = Rendezvous(call, place.spool, patience)
        try:
            node, address = Node(wishes, place, folder), _first_address(wishes, line)
            if address.is_loopback and not wishes.network:
                if not (peer := rendezvous.ask_for_peer(place.node)):
                    raise unheard
                address = addresses.towards(peer)
            agent, contact = node.open(address)
        except (KunturError, OSError) as error:
            if error is not unheard:
                rendezvous.register(Contact(place.node, problem=_readable(error)))
            raise
        rendezvous.register(contact)

    async def obey() -> int:
        try:
            await asyncio.wait_for(agent.led.wait(), patience)
        except TimeoutError:
            raise unheard from None
        await agent.dismissed.wait()
        if agent.is_abandoned:
            # The failure is node 0's, and should not be laid at this node's door as well.
            print(f"Node 0 has gone, so node {place.node} stops.", file=sys.stderr)
        return 0

    return asyncio.run(_serving(agent, obey))


def _lead(wishes: Wishes, place: Place, line: JobLine, folder: Path) -> int:
    problems, own_ip = {}, addresses.LOOPBACK
    try:
        node, address = Node(wishes, place, folder), _first_address(wishes, line)
        own_ip = address.ip
    except KunturError as error:
        # The others are still waited for: only a call from node 0 lets them go.
        problems[0] = str(error)
    with line.files() as call:
        rendezvous = Rendezvous(call, place.spool, wishes.timeout)
        peer = rendezvous.gather(place.nodes, own_ip)
    others = dict(sorted(rendezvous.contacts.items()))
    with leader.leading(others, place.sandbox) as lines:
        absent = (
            f"Not heard from within {wishes.timeout} s. Every node must run `kuntur mpirun`; "
            "if some have work to do first, raise -timeout."
        )
        for number in range(1, place.nodes):
            if isinstance(found := lines.get(number, absent), str):
                problems[number] = found
            elif 0 not in problems and others[number].family != node.launcher.family.name:
                problems[number] = (
                    f"Found {others[number].family}, where node 0 has {node.launcher.family.name}. "
                    "Choose one with -launcher."
                )
        if problems:
            raise leader.refuse(problems)
        if address.is_loopback and not wishes.network:
            address = addresses.towards(peer)
        agent, own = node.open(address)
        contacts = [own, *others.values()]
        discovery.check_placement(node.launcher, contacts)
        arguments, variables = node.launcher.family.launch(
            address, folder / "hosts", [contact.ranks for contact in contacts]
        )
        argv = [node.launcher.path, *arguments, *wishes.launcher_args, *ranks.command(contacts)]
        environment = node.environment(address) | variables
        remote_shell.introduce(folder, contacts)
        wires = {number: wire for number, wire in lines.items() if isinstance(wire, Wire)}
        failures = folder / remote_shell.FAILURES
        return asyncio.run(_serving(agent, lambda: leader.launch(argv, environment, wires, failures)))


async def _serving(agent: Agent, work: Callable[[], Awaitable[int]]) -> int:
    serving, working = asyncio.create_task(agent.serve()), asyncio.ensure_future(work())
    asyncio.get_running_loop().add_signal_handler(
        signal.SIGTERM, lambda: working.cancelling() or working.cancel()
    )
    try:
        await asyncio.wait([working])
        return 128 + signal.SIGTERM if working.cancelled() else working.result()
    finally:
        serving.cancel()
        await asyncio.wait([serving])


def _readable(error: Exception) -> str:
    return os.fsencode(str(error)).decode(errors="backslashreplace")
