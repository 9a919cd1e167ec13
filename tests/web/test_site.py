"""The dashboard over HTTP, with no browser."""

import json
import os
import re
import socket
from itertools import product
from pathlib import Path

import pytest

from kuntur.client.connection import Connection
from kuntur.client.pool import Pool
from kuntur.errors import KunturError
from kuntur.protocol.api import Act, JobId, JobQuery, Selection
from tests.access.people import Person, account
from tests.support.network import free_port
from tests.support.pools import DEADLINE, script, until
from tests.support.sickfs import sick_file_system
from tests.web.visitor import Visitor, dashboard_of, link_to


@pytest.fixture
def visitor(pool):
    return Visitor(link_to(pool))


def test_the_link_is_all_of_stdout_and_signs_in_once(pool):
    said = pool.run("web")
    assert re.fullmatch(r"http://127\.0\.0\.1:(\d+)/login\?token=\S+\n", said.stdout)
    visitor = Visitor(said.stdout)
    assert f"ssh -N -L {visitor.address.port}:{visitor.address.netloc} " in said.stderr
    assert {"HttpOnly", "SameSite=Strict", f"Path={visitor.base}/"} <= set(
        visitor.welcome.headers["Set-Cookie"].split("; ")
    )
    assert "The queue is empty" in visitor.read("/")
    again = visitor.send("GET", f"/login?{visitor.address.query}")
    assert again.status == 401 and "used already" in again.text


def test_strangers_other_sites_and_other_ports_get_nothing(pool, visitor):
    other = Visitor(link_to(pool))
    assert [visitor.get("/", Cookie=cookie).status for cookie in ("", other.cookie, "é=é")] == [401] * 3
    assert visitor.get("/", Host="rebound.example").status == 421
    assert visitor.get("/", Host="localhost:8000").status == 200, "a tunnel may have another port"
    for origin in ("", "null", "http://127.0.0.1:1", "https://elsewhere.example"):
        assert visitor.post("/sign-out", Origin=origin).status == 403
    assert visitor.get("/jobs/1.0/hold").status == 405
    for reply in (visitor.get("/"), visitor.get("/nothing")):
        assert "default-src 'none'; script-src 'self';" in reply.headers["Content-Security-Policy"]

    assert visitor.post("/sign-out").status == 303
    pool.client.connection.call("/v1/revocations", {"target": other.session.partition(".")[0]}, dict)
    assert (visitor.get("/").status, other.get("/").status) == (401, 401)


def test_monitoring_is_passed_on_with_only_the_callers_rights(pool, visitor):
    assert json.loads(visitor.send("GET", "/health").body)
    for token in ("", "0.0", visitor.session):
        assert visitor.send("GET", "/metrics", Authorization=f"Bearer {token}").status == 401
    job = pool.run("web", "--metrics").stdout
    token = re.search(r'credentials: "(.+)"', job)[1]
    assert f'["{visitor.address.netloc}"]' in job
    assert "kuntur_jobs" in visitor.send("GET", "/metrics", Authorization=f"Bearer {token}").body


def test_a_session_cannot_run_code_or_buy_more(pool, visitor):
    connection = Connection(pool.client.connection.endpoint, token=visitor.session)
    connection._headers["Kuntur-Relayed"] = "1"
    thief = Pool(connection)
    assert thief.info().is_admin
    for attempt in (
        lambda: thief.act(Act("edit", Selection(), edits={"Cmd": '"/bin/sh"'})),
        lambda: thief.submission().next_cluster(),
        lambda: list(thief.jobs(JobQuery())),
        lambda: connection.call("/v1/dashboard/links", {}, dict),
    ):
        with pytest.raises(KunturError, match=r"may only hold|token is unknown"):
            attempt()


def test_a_finished_jobs_pages_keep_its_text_as_text(pool, visitor):
    script("job.sh", r"printf '<img src=x>\033[31m\377\342\200\256'; echo oops >&2; exit 3")
    cluster = pool.submit("executable = job.sh\nbatch_name = <i>mine</i>\noutput = out\nerror = err\nqueue")
    until(lambda: not pool.client.progress([cluster], 0.5).queued, "the job")
    page = visitor.read(f"/jobs/{cluster}.0")
    assert r"<img src=x>\x1b[31m\xff\u202e" in page and "oops" in page
    assert "This job exited with code 3" in page
    for path in (f"/jobs/{cluster}.0", f"/batches/{cluster}", "/batches?finished=1&text=%3Ci%3E"):
        assert "<i>mine</i>" in visitor.read(path) and not re.search("<i>|<img src=x", visitor.get(path).body)
    assert visitor.get(f"/batches/{cluster}/remove").status == 303, "there is nothing left to ask about"
    Path("out").unlink()
    os.mkfifo("out")
    assert "it is not a regular file" in visitor.read(f"/jobs/{cluster}.0/out")


def test_a_cause_is_told_of_its_first_job_and_not_of_each(pool, visitor):
    cluster = pool.submit("executable = /bin/true\nrequirements = false\nqueue 2")
    for proc in (0, 1):
        pool.client.act(Act("hold", Selection([JobId(cluster, proc)]), f"The job failed with {proc + 7}"))
    for path in ("/", f"/batches/{cluster}"):
        assert f"2 jobs are held, like {cluster}.0: it failed with 7 " in visitor.read(path)


@pytest.mark.parametrize(
    "path",
    [
        *(
            "/jobs/999999999.0",
            "/batches/999999999",
            "/batches?before=-1",
            "/batches?before=x",
            "/?period=1y",
        ),
        *("/machine", "/machine?name=%ff%00", "/batches?text=" + "x" * 300),
    ],
)
def test_a_mistaken_address_is_explained(visitor, path):
    reply = visitor.get(path)
    assert reply.status == 400 and "Back to the overview" in reply.text


def test_malformed_requests_leave_no_traceback(pool, visitor):
    start, cookie = f"GET {visitor.base}/".encode(), f"Cookie: {visitor.cookie}".encode()
    for line, header in (
        (start + b"batches?text=\xff", b"X: 1"),
        (start + b"?path=1&self=2&did=hold&to=inf", b"X: 1"),
        (start, b"Expect: \xff"),
        (start, b"Origin: \xff"),
        (b"GET /metrics", b"Authorization: \xff"),
        (b"\x16\x03\x01", b"X: 1"),
    ):
        with socket.create_connection((visitor.address.hostname, visitor.address.port), DEADLINE) as peer:
            peer.sendall(b"\r\n".join([line + b" HTTP/1.1", b"Host: localhost", cookie, header, b"", b""]))
            assert re.match(rb"HTTP/1.. [24]", peer.recv(100)), (line, header)
    assert "Traceback" not in pool.logs()


@pytest.mark.lab
def test_on_the_network_it_speaks_only_tls(net):
    # Not the usual loopback address, and so treated as any other.
    server = net.start_server(env={"_CONDOR_KUNTUR_WEB_LISTEN": f"127.0.0.2:{free_port()}"})
    said = net.remote_user().run("web")
    visitor = Visitor(said.stdout)
    assert visitor.origin.startswith("https://127.0.0.2:") and "fingerprint" in said.stderr
    assert "Secure" in visitor.welcome.headers["Set-Cookie"]
    assert "No machine is connected" in visitor.read("/machines")
    assert " browser " in server.run("token", "--list").stdout
    visitor.address = visitor.address._replace(scheme="http")
    with pytest.raises(ConnectionError):
        visitor.get("/")


@pytest.mark.lab
def test_a_mount_that_hangs_delays_no_page_and_is_reported(own_pool, tmp_path):
    visitor = Visitor(link_to(own_pool))
    with sick_file_system(tmp_path) as fs:
        job = own_pool.finish(
            f"executable = /bin/echo\narguments = all is well\noutput = {fs.mount}/out\nqueue"
        )
        path = f"/jobs/{job['ClusterId']}.0"
        assert "all is well" in visitor.read(path + "/out")
        fs.stall()

        def is_reported():
            assert "This job exited with code 0" in visitor.get(path).text
            return f"{fs.mount} does not answer" in visitor.get("/").text

        until(is_reported, "the news")
        assert "It cannot be shown" in visitor.get(path).text
        fs.recover()
        assert "all is well" in visitor.read(path + "/out")


@pytest.mark.lab
def test_users_see_and_steer_only_their_own_jobs_and_the_dashboard_has_no_account(net):
    with account() as first, account() as second:
        server = net.start_server("--multi-user")
        net.start_worker("node")
        owner, other = Person(first, net), Person(second, net)
        owner.write("job.sh", "#!/bin/sh\necho private words\nsleep $1\n", 0o755)
        lines = "executable = job.sh\noutput = $(Process).out\nenvironment = KEY=hidden\n"
        cluster = owner.submit(lines + "queue arguments in 0, 600")
        own, foreign = (Visitor(person.run("web").stdout) for person in (owner, other))
        for path in (f"/jobs/{cluster}.0", f"/jobs/{cluster}.1"):
            until(lambda path=path: "private words" in own.read(path), "the output")
            assert "KEY=hidden" in own.read(path)
            seen = foreign.read(path)
            assert f"Only {first} may see it" in seen and not re.search("private words|hidden|Remove", seen)
            assert foreign.get(path + "/out").status == 403
        assert foreign.post(f"/jobs/{cluster}.1/hold").status == 403
        assert foreign.post(f"/batches/{cluster}/remove").status == 403
        assert list(server.client.jobs(JobQuery(Selection([JobId(cluster, 1)], constraint="JobStatus == 2"))))
        assert foreign.get("/log").status == 403 and "Offering" not in foreign.read("/machine?name=node")
        assert "Offering" in Visitor(link_to(server)).read("/machine?name=node")

        until(lambda: "exited with code 0" in own.read(f"/jobs/{cluster}.0"), "the first job")
        (owner.here / "0.out").unlink()
        (owner.here / "0.out").symlink_to(server.home / "tls.pem")
        other.write("diary", "secret", 0o600)
        owner.run("hold", f"{cluster}.1")
        until(lambda: "Run 1 ended" in own.read(f"/jobs/{cluster}.1"), "the second job")
        owner.run("qedit", f"{cluster}.1", "Out", f'"{other.here}/diary"')
        for viewer, proc in product((own, Visitor(link_to(server))), (0, 1)):
            assert "Permission denied" in viewer.read(f"/jobs/{cluster}.{proc}/out")
        assert set(dashboard_of(server).uids()) == {2_147_000_000}
        server.empty_queue()
