"""A real agent on loopback, and the real remote shell."""

import asyncio
import os
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress

import pytest
from msgspec.structs import replace

from kuntur.cli.mpi import remote_shell
from kuntur.cli.mpi.agent import STRANGERS_MAX, Agent
from kuntur.cli.mpi.leader import leading
from kuntur.cli.mpi.messages import Contact, Execute, Lead, Proof, connect
from kuntur.system.sockets import WrongCertificate, dial
from kuntur.system.wire import Wire
from tests.support.pools import DEADLINE, processes_with, until


@pytest.fixture
def agent(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    made = Agent("127.0.0.1", tmp_path, str(tmp_path), {"PATH": os.defpath, "WHOSE": "the agent's"})
    made.contact = Contact(1, made.endpoint, made.secret)
    loop = asyncio.new_event_loop()
    serving = loop.create_task(made.serve())
    thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([serving])])
    thread.start()
    yield made
    loop.call_soon_threadsafe(serving.cancel)
    thread.join(DEADLINE)
    loop.close()
    assert serving.cancelled()
    assert [record for record in caplog.get_records("call") if record.levelname == "ERROR"] == []


def shell(folder, contact, *words, stdin=b""):
    environment = {**os.environ, **remote_shell.install(folder), "WHOSE": "node 0's"}
    remote_shell.introduce(folder, [contact])
    argv = [remote_shell.NAME, *words]
    return subprocess.run(argv, input=stdin, env=environment, capture_output=True, timeout=DEADLINE)


def test_streams_and_status_are_relayed(agent, tmp_path):
    data = os.urandom(5 << 20)
    result = shell(tmp_path, agent.contact, "-x", "1", "cat;", 'echo "$WHOSE" >&2; exit 7', stdin=data)
    assert (result.returncode, result.stderr, result.stdout == data) == (7, b"the agent's\n", True)


def test_the_shell_reaches_only_the_jobs_nodes(agent, tmp_path):
    result = shell(tmp_path, agent.contact, "localhost", "touch made")
    assert result.returncode == 1
    assert b"'localhost' is not a node of this job" in result.stderr


@pytest.mark.parametrize("opening", [[], [Proof(b"")], [Proof(bytes(32))], [Proof(bytes(1000))]])
def test_nothing_is_obeyed_without_the_secret(agent, tmp_path, opening):
    for order in (Execute(b"touch made"), Lead(b"/")):
        with Wire(dial(agent.endpoint)) as wire, suppress(ConnectionError):
            for message in opening:
                wire.put(message)
            wire.send(order)
            assert wire.connection.recv(1) == b""
    assert not (tmp_path / "made").exists()
    assert not agent.led.is_set()


def test_a_wrong_secret_is_reported(agent):
    with pytest.raises(OSError, match="did not accept the job's secret"):
        connect(replace(agent.contact, secret=bytes(32)))


def test_the_secret_is_not_shown_to_another_listener(agent):
    with pytest.raises(WrongCertificate):
        connect(replace(agent.contact, endpoint=replace(agent.endpoint, pin=bytes(32))))


def test_silence_and_garbage_disturb_nothing(agent):
    with ExitStack() as stack, leading({1: agent.contact}, "/elsewhere") as lines:
        assert isinstance(lines[1], Wire)
        for garbage in [b"GET / HTTP/1.0\r\n\r\n", b"\x16\x03\x01", *[b""] * (STRANGERS_MAX + 10)]:
            stack.enter_context(socket.create_connection(("127.0.0.1", agent.endpoint.port))).send(garbage)
        connect(agent.contact).close()
        assert not agent.dismissed.is_set()
    until(agent.dismissed.is_set, "the dismissal")
    assert not agent.is_abandoned


def test_a_command_ends_with_its_caller_and_the_agent_with_node_zero(agent, tmp_path):
    mark = f"{tmp_path}/mark"
    with connect(agent.contact) as leader, connect(agent.contact) as caller:
        leader.send(Lead(b"/elsewhere"))
        until(agent.led.is_set, "the agent to follow")
        caller.send(Execute(b"sh -c 'sleep 600; :' /elsewhere/mark"))
        until(lambda: processes_with(mark), "the command, with this node's sandbox for node 0's")
    until(lambda: not processes_with(mark), "the command to end")
    until(agent.dismissed.is_set, "the agent to give up")
    assert agent.is_abandoned
