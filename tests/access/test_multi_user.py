"""`--multi-user`, with real accounts. Worker `near` shares the pool's UID_DOMAIN, and `far` does not."""

import os
import pwd
import re
from contextlib import ExitStack

import pytest

from kuntur.courier import spool
from kuntur.protocol.api import HistoryQuery, JobId, JobQuery, Selection
from kuntur.system import accounts
from tests.access.people import Person, account, as_user
from tests.support.network import network
from tests.support.pools import until

pytestmark = pytest.mark.lab

HELD = "5"
SECRET = "the combination is 1234\n"
NEAR = 'requirements = Machine == "near"\n'
FAR = 'requirements = Machine == "far"\n'
WAYS = {
    "in place": NEAR + "should_transfer_files = NO\n",
    "as owner": NEAR + "should_transfer_files = YES\n",
    "in a slot": FAR + "should_transfer_files = YES\n",
}
every_way = pytest.mark.parametrize("way", WAYS)


@pytest.fixture(scope="module")
def names():
    with ExitStack() as stack:
        yield {role: stack.enter_context(account()) for role in ("owner", "other", "admin")}


@pytest.fixture(scope="module")
def site(names):
    with network() as machines:
        # A DAG's runner is the server's Python, run by a user.
        admins = {"_CONDOR_QUEUE_SUPER_USERS": names["admin"]}
        machines.start_server("--multi-user", env=admins, prefix=as_user("root"))
        machines.near = machines.start_worker("near", cpus=4)
        machines.far = machines.start_worker("far", cpus=4, env={"_CONDOR_UID_DOMAIN": "elsewhere"})
        yield machines


@pytest.fixture
def owner(site, names):
    yield Person(names["owner"], site)
    site.server.empty_queue()


@pytest.fixture
def other(site, names, owner):
    return Person(names["other"], site)


@pytest.fixture
def admin(site, names):
    return Person(names["admin"], site)


def start(person, body, description, *options):
    person.write("work.sh", f"#!/bin/sh\n{body}\n", 0o755)
    return person.submit(f"executable = work.sh\noutput = out\nerror = err\n{description}\nqueue", *options)


def ad_of(person, cluster):
    selection = Selection([JobId(cluster)])
    found = [*person.client.jobs(JobQuery(selection)), *person.client.history(HistoryQuery(selection))]
    return next(found[-1].ads())


def finish(person, body, description, *options):
    cluster = start(person, body, description, *options)
    until(lambda: not {1, 2} & set(person.client.progress([cluster], 0.5).queued), "the job")
    return ad_of(person, cluster)


def running(site, person, description):
    """A job that has a secret in its sandbox, and never ends. Returns its cluster and its sandbox."""
    cluster = start(person, f"printf '{SECRET}' | tee secret; touch up; exec sleep 1000", description)
    found = until(lambda: list(site.folder.glob("*/execute/dir_*/up")), "the job to start")
    return cluster, found[0].parent


def mentions_secret(person):
    return any(SECRET in path.read_text() for path in person.here.rglob("*") if path.is_file())


@pytest.mark.parametrize("way", ["in place", "as owner"])
def test_in_the_same_uid_domain_a_job_runs_as_its_owner(owner, way):
    ad = finish(owner, "id -u; id -G; grep ^CapEff /proc/self/status; echo made > result", WAYS[way])

    assert ad["ExitCode"] == "0"
    assert owner.read("out").split() == [str(owner.uid), str(owner.gid), "CapEff:", "0" * 16]
    assert {(owner.here / name).stat().st_uid for name in ("out", "err", "result", "job.log")} == {owner.uid}


@pytest.mark.parametrize("description", [FAR, NEAR + "run_as_owner = false"])
def test_otherwise_it_runs_under_a_nameless_account_and_its_files_are_still_the_owners(owner, description):
    ad = finish(owner, 'id -u; id -G; grep -c ^Owner "$_CONDOR_JOB_AD" > result', description)

    uid, groups = owner.read("out").splitlines()
    assert (ad["ExitCode"], groups) == ("0", uid)
    assert int(uid) not in {entry.pw_uid for entry in pwd.getpwall()}
    assert {(owner.here / name).stat().st_uid for name in ("out", "result", "job.log")} == {owner.uid}


def test_a_slot_account_does_not_pass_to_another_user(site, owner, other):
    for person in (owner, other):
        finish(person, "id -u", FAR)
        until(lambda: not list((site.far.home / "execute").iterdir()), "the sandbox to go")

    assert owner.read("out") != other.read("out")


def test_run_as_owner_is_refused_in_another_uid_domain(owner):
    ad = finish(owner, "id -u", FAR + "run_as_owner = true")

    assert (ad["JobStatus"], "UID_DOMAIN is elsewhere" in ad["HoldReason"]) == (HELD, True)


def test_a_job_cannot_claim_another_uid_domain(owner):
    owner.write("work.sh", "#!/bin/sh\nid -u\n", 0o755)
    description = f"""
        executable = work.sh
        run_as_owner = true
        {FAR}
        +UidDomain = "$(domain)"
        queue domain in (nowhere, elsewhere)
    """

    assert [ad["JobStatus"] for ad in owner.settle(owner.submit(description))] == [5, 5]


def test_owner_cannot_be_forged(owner, other):
    ad = finish(other, "id -u", f'{NEAR}+Owner = "{owner.name}"\n+User = "{owner.name}@here"')

    assert (ad["Owner"], other.read("out")) == (f'"{other.name}"', f"{other.uid}\n")
    assert owner.name not in ad["User"]


def test_root_cannot_submit_even_with_a_token(site, owner):
    for root in (site.server, site.remote_user("--admin")):
        result = root.run("submit", "-", stdin="executable = /bin/true\nqueue\n", check=False, cwd=owner.here)
        assert (result.returncode, "may not own jobs" in result.stderr) == (1, True)


def test_only_the_owner_or_an_administrator_acts_on_a_job(site, owner, other, admin):
    cluster, _ = running(site, owner, WAYS["as owner"])
    for command in ("hold", "rm", "tail"):
        assert SECRET not in other.refused(command, cluster)
    other.run("rm", "-all", check=False)
    assert ad_of(owner, cluster)["JobStatus"] == "2"
    assert owner.run("tail", cluster).stdout == admin.run("tail", cluster).stdout == SECRET

    admin.run("hold", cluster)
    other.refused("release", cluster)
    assert ad_of(owner, cluster)["JobStatus"] == HELD
    owner.run("rm", cluster)


@every_way
@pytest.mark.parametrize("command", ["input", "executable", "transfer_input_files"])
def test_a_job_cannot_read_anothers_file(owner, other, way, command):
    """The link passes the checks of `submit`, and only then leads to the file."""
    secret = owner.write("secret", f"#!/bin/cat\n{SECRET}", 0o755)
    link = other.write("link", "#!/bin/cat\n", 0o755)
    listing = (command, way) == ("transfer_input_files", "in place")
    cluster = start(other, "cat - link", f"{WAYS[way]}hold = true\n" + f"{command} = link" * (not listing))
    link.unlink()
    link.symlink_to(secret)
    other.run("release", cluster)
    until(lambda: not {1, 2} & set(other.client.progress([cluster], 0.5).queued), "the job")
    link.unlink()

    assert "Permission denied" in (other.read("err") if listing else ad_of(other, cluster)["HoldReason"])
    assert not mentions_secret(other)


@pytest.mark.parametrize(
    ("way", "line"),
    [
        ("in place", "output = link"),
        ("as owner", "output = link"),
        ("in a slot", "output = link"),
        ("in a slot", 'transfer_output_remaps = "result = link"'),
    ],
)
def test_a_job_cannot_overwrite_anothers_file(owner, other, way, line):
    secret = owner.write("secret", SECRET)
    owner.here.chmod(0o755)
    cluster = start(other, "echo spoilt | tee result", f"{WAYS[way]}{line}\nhold = true")
    (other.here / "link").unlink(missing_ok=True)
    (other.here / "link").symlink_to(secret)
    other.run("release", cluster)
    until(lambda: not {1, 2} & set(other.client.progress([cluster], 0.5).queued), "the job")

    assert "Permission denied" in ad_of(other, cluster)["HoldReason"]
    assert (secret.read_text(), os.listdir(owner.here)) == (SECRET, ["secret"])


def test_a_job_log_cannot_be_anothers_file(site, owner, other):
    secret = owner.write("secret", SECRET)
    cluster = start(other, "true", "hold = true")
    (other.here / "job.log").unlink()
    (other.here / "job.log").symlink_to(secret)
    other.run("rm", cluster)

    until(lambda: f"{other.here}/job.log': Permission denied" in site.server.logs(), "the write to fail")
    assert secret.read_text() == SECRET


@pytest.mark.parametrize("way", ["as owner", "in a slot"])
def test_a_link_in_the_sandbox_leads_only_where_the_job_could_go(site, owner, other, way):
    secret = owner.write("secret", SECRET)
    body = f"ln -s {secret} result; touch up; until [ -e go ]; do sleep 0.05; done"
    cluster = start(other, body, WAYS[way] + "transfer_output_files = result")
    (up,) = until(lambda: list(site.folder.glob("*/execute/dir_*/up")), "the job to start")
    until(lambda: "Job executing" in other.read("job.log"), "the scheduler to know")
    assert "Permission denied" in other.refused("tail", cluster, "result")

    up.with_name("go").touch()
    assert "Permission denied" in other.settle(cluster)[0]["HoldReason"]
    assert not mentions_secret(other)


@pytest.mark.parametrize("way", ["as owner", "in a slot"])
def test_a_job_cannot_reach_a_sandbox_or_the_pools_secrets(site, owner, other, way):
    _, sandbox = running(site, owner, WAYS[way])
    private = [
        sandbox / "secret",
        sandbox / ".job.ad",
        *(worker.home / "worker/credential.json" for worker in (site.near, site.far)),
        site.near.home / "log/runs.log",
        site.server.home / "tls.pem",
        site.server.home / "log/scheduler.log",
        *site.server.home.glob("queue.sqlite*"),
    ]
    assert all(path.is_file() for path in private)
    finish(other, f"cat {' '.join(map(str, private))}; touch {sandbox}/planted", WAYS[way])

    assert other.read("out") == ""
    assert other.read("err").count("Permission denied") == len(private) + 1


def test_the_pools_secrets_cannot_be_inputs(site, other):
    ad = finish(other, "true", f'{WAYS["as owner"]}+TransferInput = "{site.server.home}/tls.pem"')

    assert "tls.pem: Permission denied" in ad["HoldReason"]


def test_a_nameless_account_cannot_use_the_pool(site, owner):
    path = site.server.home / "socket"
    ask = f'$s = IO::Socket::UNIX->new("{path}"); print $s "GET /v1/pool HTTP/1.0\\r\\n\\r\\n"; print <$s>'
    finish(owner, f"perl -MIO::Socket::UNIX -e '{ask}'", FAR)

    assert " 403 " in owner.read("out") and "has none" in owner.read("out")


def test_an_ordinary_user_spools_with_a_token_and_nobody_else_collects(site, owner, other, admin):
    owner.env |= {"KUNTUR_POOL": owner.run("token").stdout.strip(), "KUNTUR_HOME": str(owner.here / "none")}
    owner.write("data", SECRET)
    ad = finish(owner, "cp data result", FAR + "transfer_input_files = data", "-spool")
    cluster = ad["ClusterId"]
    assert (ad["Owner"], ad["ExitCode"]) == (f'"{owner.name}"', "0")

    for person in (other, admin):
        assert "Only they may collect" in person.refused("transfer_data", cluster)
    spooled = site.server.home / "spool" / cluster / "out/0/result"
    assert spooled.read_text() == SECRET
    finish(other, f"cat {spooled}", WAYS["in place"])
    assert "Permission denied" in other.read("err")

    assert not (owner.here / "result").exists()
    owner.run("transfer_data", cluster)
    assert owner.read("result") == SECRET
    assert "Job terminated" in owner.read("job.log")

    assert "cannot buy another" in owner.refused("token")
    admin.run("revoke", owner.name)
    assert "revoked" in owner.refused("q")


def test_a_spool_folder_that_was_left_half_made_is_completed(owner):
    (folder := owner.here / "7").mkdir()
    spool.open_folder(os.fsencode(folder), accounts.look_up(owner.name))

    assert {path.stat().st_uid for path in (folder, folder / "log")} == {owner.uid}


def test_only_administrators_manage_the_pool(owner, other, admin):
    for argv in (
        ["invite"],
        ["token", "--admin"],
        ["token", owner.name],
        ["drain", "far"],
        ["fetchlog", "far", "STARTD"],
        ["fetchlog", "localhost", "SCHEDD"],
    ):
        assert "Only an administrator" in other.refused(*argv)
    assert "No credential of yours" in other.refused("revoke", "far")
    assert "far" not in other.run("token", "--list").stdout

    assert admin.run("invite").stdout.startswith("kuntur://")
    assert "Offering" in admin.run("fetchlog", "far", "STARTD").stdout
    admin.run("drain", "-cancel", "far")


def test_a_worker_that_is_not_root_is_turned_away(site, owner):
    said = owner.refused("worker", site.invite(), env={"KUNTUR_HOME": str(owner.here / "worker")})

    assert "Start it as root" in said
    assert site.machines() == ["far", "near"]


def test_the_jobs_of_a_deleted_account_are_held(site):
    with account() as name:
        cluster = start(Person(name, site), "true", FAR + "hold = true")
    site.server.run("release", cluster)

    assert "no ordinary account" in site.server.settle(cluster)[0]["HoldReason"]
    site.server.empty_queue()


def test_a_restarted_worker_clears_a_sandbox_with_its_owners_rights(net, names):
    net.start_server("--multi-user")
    worker = net.start_worker("near")
    _, sandbox = running(net, Person(names["owner"], net), WAYS["as owner"])
    (sandbox / "roots").mkdir()
    (sandbox / "roots/precious").touch()
    worker.kill()
    worker.start()

    until(lambda: "Cannot remove the sandbox" in worker.said(), "the worker to try")
    left = [path.name for path in (worker.home / "execute").glob("old_*/**/*")]
    assert sorted(left) == ["precious", "roots"]


def test_a_restart_without_the_flag_is_refused(net):
    server = net.start_server("--multi-user")
    server.kill()
    result = server.run("server", "--listen", net.address, check=False)

    assert (result.returncode, "made with --multi-user" in result.stderr) == (1, True)


def test_the_flag_needs_root_and_a_single_user_pool_serves_nobody_else(net, names):
    net.start_server()
    person = Person(names["owner"], net)

    assert "Permission denied" in person.refused("q")
    own = net.start(
        "own", "server", "--multi-user", prefix=as_user(person.name), env={"KUNTUR_HOME": str(person.here)}
    )
    assert (own.exit_status(), "as root" in own.said()) == (1, True)


def test_a_dag_runs_as_its_owner_and_keeps_what_its_scripts_say_private(owner, other):
    owner.write("id.sh", f"#!/bin/sh\nid -un > $1.who\necho {SECRET.strip()} >&2\nexit $2\n", 0o755)
    owner.write("id.sub", f"executable = id.sh\narguments = node 0\n{WAYS['as owner']}queue\n")
    owner.write("inner.dag", "JOB A id.sub\n")
    owner.write("flow.dag", "SUBDAG EXTERNAL S inner.dag\nSCRIPT POST S id.sh post 1\n")
    dag = re.search(r"as job (\d+)", owner.refused("run", "flow.dag"))[1]
    assert owner.read("node.who") == owner.read("post.who") == f"{owner.name}\n"
    assert SECRET in owner.run("why", dag).stdout
    assert "Node S: Only its owner" in other.run("why", dag).stdout


def test_a_job_that_poses_as_a_node_does_not_hold_up_another_users_dag(owner, other):
    owner.write("flow.dag", "JOB A {\nexecutable = /bin/true\nhold = true\n}\n")
    dag = int(re.search(r"cluster (\d+)", owner.run("submit_dag", "flow.dag").stdout)[1])
    other.submit(f"executable = /bin/true\nhold = true\n+DAGManJobId = {dag}\nqueue")
    until(lambda: len(list(owner.client.jobs(JobQuery()))) == 3, "the node")
    # Removed while it is held, it leaves its run unfinished.
    owner.run("hold", dag)
    owner.run("rm", dag)
    until(lambda: len(list(owner.client.jobs(JobQuery()))) == 1, "the DAG to go")
    owner.write("flow.dag", "JOB A x NOOP\n")
    owner.run("run", "flow.dag")
