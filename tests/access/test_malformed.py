"""Nonsense at every entrance is refused. The `loopback` fixture checks that the pool survives it."""

import socket
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from kuntur.courier.connections import STRANGERS_MAX
from kuntur.protocol import link, transfer
from kuntur.protocol.jobs import SUBMISSION_BYTES_MAX
from kuntur.protocol.route import REQUEST_BYTES_MAX
from kuntur.protocol.transfer import PREAMBLE
from kuntur.transfer.connect import open_transfer
from kuntur.transfer.sending import RECEIPTS
from tests.access import peers
from tests.access.peers import UPGRADE, StandIn, ask, frame, until_closed
from tests.support.pools import DEADLINE


@pytest.fixture
def token(loopback):
    """A job runs through the whole test, and must complete undisturbed."""
    cluster = peers.submit_waiter(loopback, "node")
    yield peers.issue(loopback, "user")
    Path("go").touch()
    ad = peers.completed(loopback, cluster)
    assert (ad["ExitCode"], ad["NumJobStarts"], Path("result").read_text()) == ("0", "1", "done\n")


def plain(endpoint):
    return socket.create_connection((endpoint.host, endpoint.port), DEADLINE)


def say(connection, data):
    with connection:
        with suppress(ConnectionError):
            connection.sendall(data)
        return until_closed(connection)


def framed(payload):
    return len(payload).to_bytes(4) + payload


def test_bad_tokens(token):
    for text in ("", ".", token.credential, token.token + "0", token.token.upper(), "a" * 8000):
        status, body = ask(replace(token, token=text), "GET", "/v1/pool")
        assert (status, "kuntur token" in body) == (401, True)


def test_bad_requests(token):
    deep = b"[" * 100_000
    for route, body in [
        ("jobs", b""),
        ("jobs", b"\xff\xfe"),
        ("jobs", deep),
        ("jobs", b'{"unknown": 1}'),
        ("jobs", b'{"limit": -1}'),
        ("jobs", b'{"selection": {"constraint": "\\ud800"}}'),
        ("jobs", b'{"selection": {"constraint": "%s"}}' % (b"(" * 100_000)),
        ("history", b'{"until": "1 +"}'),
        ("machines", b'{"constraint": "\\u0000"}'),
        ("actions", b'{"action": "hold", "selection": {"ids": [[%s]]}}' % (b"9" * 5000)),
        ("submissions", b'{"key": "k", "clusters": [{"other": %s}]}' % deep),
        ("submissions", b'{"key": "k", "clusters": [{"cluster": -1, "ad": {}, "blocks": []}]}'),
        ("progress", b'{"clusters": [1], "wait": 1e999}'),
        ("log-backlog", b'{"path": 1}'),
        ("logs", b'{"machine": null, "log": "../tls.pem", "window": {}}'),
        ("credentials", b'{"kind": "worker", "seconds": 1}'),
        ("revocations", b'{"target": "\\u0000"}'),
        ("drains", b'{"machine": ""}'),
        ("enrolments", b'{"name": "a\\nb"}'),
    ]:
        status, answer = ask(token, "POST", f"/v1/{route}", body)
        assert (status, answer.startswith('{"error"')) == (400, True), (route, body[:80], answer)


def test_oversized_requests_are_refused_unread(token):
    for route, limit in (
        ("jobs", REQUEST_BYTES_MAX),
        ("submissions", SUBMISSION_BYTES_MAX),
        ("enrolments", 4096),
    ):
        assert ask(token, "POST", f"/v1/{route}", headers={"Content-Length": limit + 1})[0] == 413


@pytest.mark.parametrize("local", [False, True])
def test_what_is_not_quite_http(loopback, token, local):
    endpoint = loopback.server.client.connection.endpoint if local else token.endpoint
    post = b"POST /v1/enrolments HTTP/1.1\r\nHost: pool\r\n"
    for data in (
        b"\0" * 100,
        b"GET /" + b"a" * 100_000 + b" HTTP/1.1\r\n\r\n",
        b"GET /\xff%ff%00 HTTP/1.1\r\nHost: pool\r\n\r\n",
        b"GET http://[ HTTP/1.1\r\nHost: pool\r\n\r\n",
        b"GET http://pool:99999999/ HTTP/1.1\r\nHost: pool\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: \xff:x\r\n\r\n",
        b"OPTIONS * HTTP/1.1\r\nHost: pool\r\n\r\n",
        b"DELETE /v1/pool HTTP/1.1\r\nHost: pool\r\n\r\n",
        post + b"A: b\r\n" * 50_000 + b"\r\n",
        post + b"Content-Length: -1\r\n\r\n",
        post + b"Expect: \xff\r\n\r\n",
        b"GET /absent HTTP/1.1\r\nHost: pool\r\nExpect: \xff\r\n\r\n",
        post + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
        post + b"Content-Encoding: gzip\r\nContent-Length: 2\r\n\r\n{}",
        post + b"Connection: upgrade\r\nUpgrade: websocket\r\nContent-Length: 2\r\n\r\n{}",
    ):
        with peers.connect(endpoint) as connection, suppress(ConnectionError):
            connection.settimeout(5)
            connection.sendall(data)
            assert 400 <= peers.response_on(connection).status < 500, data[:80]


def test_what_is_not_tls(token):
    request = peers.head("GET", "/v1/pool", token.token, {})
    for data in (request, b"\x16\x03\x01\xff\xff" + bytes(70_000), PREAMBLE + request):
        assert b"HTTP" not in say(plain(token.endpoint), data)


def test_bad_handshakes_of_a_link(loopback, token):
    worker = StandIn(loopback).join
    for change in ({"Upgrade": "h2c"}, {"Sec-WebSocket-Key": "\xff"}, {"Sec-WebSocket-Version": "\xff"}):
        assert ask(worker, "GET", "/v1/link", headers=UPGRADE | change)[0] == 400


def test_bad_messages_on_a_link(loopback, token):
    def reports(*items):
        return frame(msgpack.encode(link.Reports(9, list(items))))

    for data in (
        frame(b"\xc1"),
        frame(b"\x91" * 100_000),
        frame(b"text", opcode=1),
        frame(b"", opcode=5),
        frame(b"", length=link.REPORT_BYTES_MAX + 1),
        frame(b"", length=(1 << 64) - 1),
        reports(link.Renew(0.0, [], load=float("nan"))),
        reports(*[link.Renew(0.0, [])] * (link.REPORTS_PER_MESSAGE + 1)),
        reports(link.Forget(1)),
    ):
        with StandIn(loopback) as worker:
            # Well before the pool would give up a link for its silence.
            worker.connection.settimeout(link.SILENCE_SECONDS * 0.8)
            say(worker.connection, data)
            assert worker.name not in loopback.machines()


def test_bad_openings_of_a_file_stream(token):
    for data in (
        b"\xff" * 4,
        framed(b""),
        framed(b"\x91" * 100_000),
        framed(msgpack.encode(transfer.Done())),
    ):
        assert say(peers.connect(token.endpoint, PREAMBLE), data) == b""
    for ticket in ("", "1.", "²", "9" * 100_000, "spool.00", "1.\0é", token.token):
        with (
            pytest.raises(OSError, match="ticket is not good"),
            open_transfer(token.endpoint, ticket, output=True),
        ):
            pass


def test_bad_items_in_a_file_stream(loopback, token, stand_in):
    cluster, start = stand_in.take_job()
    stand_in.exit(start.run)
    file, chunk, end = peers.file_items(b"output")
    for items in (
        [chunk],
        [file, end],
        [file, file],
        [file, chunk, end, chunk],
        [file, transfer.Chunk(chunk.digest, memoryview(bytes(transfer.FRAME_BYTES_MAX)))],
        [transfer.Ask("", True)],
        [transfer.Done(-1)],
        [file, transfer.Same(b"", 1), transfer.FileEnd(1)],
        [file, transfer.Same(bytes(32), 1), transfer.FileEnd(1)],
        [file, transfer.Same(chunk.digest, 1 << 40)],
        [transfer.File(b"output", 0o644, offset=1 << 40), chunk, transfer.FileEnd(1 << 40)],
    ):
        with pytest.raises(OSError, match="the connection"):
            stand_in.deliver(start.ticket, items)

    assert stand_in.deliver(start.ticket, [transfer.File(b"output", -1), chunk, end]) == transfer.Done()
    peers.completed(loopback, cluster)
    assert Path("output").stat().st_mode & 0o7000 == 0
    assert not list(Path().glob(".kuntur-*"))


@pytest.mark.lab
def test_connections_that_say_nothing_are_dropped_and_hold_nobody_up(loopback, token, stand_in):
    cluster, start = stand_in.take_job()
    stand_in.exit(start.run)
    with ExitStack() as stack:
        courier = stack.enter_context(open_transfer(token.endpoint, start.ticket, output=True))
        silent = [
            plain(token.endpoint),
            peers.connect(token.endpoint),
            peers.connect(token.endpoint, PREAMBLE),
        ]
        silent += [plain(token.endpoint) for _ in range(STRANGERS_MAX + 10)]
        for connection in silent:
            stack.enter_context(connection)
        for connection in silent[3:]:
            connection.sendall(PREAMBLE)

        assert ask(token, "GET", "/v1/pool")[0] == 200
        courier.send(transfer.Done())
        assert courier.receive(RECEIPTS) == transfer.Done()
        peers.completed(loopback, cluster)
        assert all(b"HTTP" not in until_closed(connection) for connection in silent)
