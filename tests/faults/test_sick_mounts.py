"""A file system that hangs on the submit side hurts only the jobs that use it."""

import os
import re
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from kuntur.protocol.api import JobQuery, Selection
from tests.access.people import Person, account
from tests.faults.waiting import eventually
from tests.support.pools import personal_pool, script, until, write
from tests.support.sickfs import sick_file_system

pytestmark = [pytest.mark.lab, pytest.mark.timeout(600)]

HELD = 5
# More than the pool has slots.
JOBS = 5
ILLNESSES = {
    "handler": lambda fs: fs.stall(),
    "data": lambda fs: fs.stall(only_data=True),
    "stopped": lambda fs: fs.stop_server(),
}
TRANSFER, IN_PLACE = "should_transfer_files = YES", "should_transfer_files = NO"


@pytest.fixture(scope="module")
def module_pool():
    with personal_pool() as running:
        yield running


@pytest.fixture
def pool(module_pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield module_pool
    module_pool.empty_queue()


@pytest.fixture
def fs(pool, tmp_path):
    """It is closed first, which ends whatever hangs on it, however the test has ended."""
    with sick_file_system(tmp_path) as mounted:
        write(mounted.backing / "in", "data\n")
        yield mounted


def queue(pool, cluster=None):
    ads = [ad for rows in pool.client.jobs(JobQuery(Selection())) for ad in rows.ads()]
    return [ad for ad in ads if cluster is None or ad["ClusterId"] == str(cluster)]


def stuck_paths(pool, cluster):
    """Empty until every job names one."""
    paths = [ad.get("StuckPath", "").strip('"') for ad in queue(pool, cluster)]
    return paths if all(paths) else []


def events(log):
    """The numbers of each job's events, in the file's order."""
    found = {}
    text = log.read_text() if log.exists() else ""
    for number, job in re.findall(r"^(\d{3}) \((\d+\.\d+)\.000\)", text, re.MULTILINE):
        found.setdefault(job, []).append(number)
    return found


def await_whole_log(log, jobs):
    """Each has run at its first try."""

    def is_whole():
        return sum("005" in numbers for numbers in events(log).values()) == jobs

    until(is_whole, f"the end of {log.name}")
    for numbers in events(log).values():
        assert [number for number in numbers if number in ("000", "001", "005")] == ["000", "001", "005"]
        assert numbers.count("040") in (0, 4) and numbers[-1] == "005"
    assert log.read_text().count("...\n") == sum(map(len, events(log).values()))


def run_healthy_job(pool):
    ad = pool.finish(f"executable = /bin/echo\narguments = well\noutput = healthy\n{TRANSFER}\nqueue")
    assert ad["ExitCode"] == 0 and Path("healthy").read_text() == "well\n"
    job = f"{ad['ClusterId']:03}.000"
    until(lambda: "005" in events(Path("job.log")).get(job, ()), "the healthy log")


def restart(pool, role):
    old = pool.process(role)
    old.kill()
    until(lambda: pool.process(role) not in (None, old), f"a new {role}")
    until(lambda: pool.run("q", check=False).returncode == 0, "the pool to answer")


def assert_all_succeed(pool, clusters):
    for cluster in clusters:
        ads = pool.settle(cluster)
        assert ads and {(ad["JobStatus"], ad.get("ExitCode"), ad.get("NumHolds", 0)) for ad in ads} == {
            (4, 0, 0)
        }


@pytest.mark.parametrize("illness", ILLNESSES)
def test_with_file_transfer(pool, fs, illness):
    ILLNESSES[illness](fs)
    common = f"executable = /bin/cat\ninput = {write('in', 'data').absolute()}\n{TRANSFER}"
    places = {
        "log": f"log = {fs.mount}/job.log",
        "output": f"output = {fs.mount}/out.$(Process)",
        "input": f"input = {fs.mount}/in\noutput = copy.$(Process)",
        "directory": f"initialdir = {fs.mount}\ninput = in\noutput = here.$(Process)\nlog = here.log",
    }
    clusters = {name: pool.submit(f"{common}\n{line}\nqueue {JOBS}") for name, line in places.items()}
    doomed = pool.submit(f"{common}\n{places['input']}\nlog = {fs.mount}/doomed.log\nqueue")
    run_healthy_job(pool)
    assert_all_succeed(pool, [clusters.pop("log")])
    for name, cluster in clusters.items():
        paths = eventually(lambda cluster=cluster: stuck_paths(pool, cluster), f"the {name} to be named")
        assert len(paths) == JOBS and all(path.startswith(str(fs.mount)) for path in paths)
    assert re.search(f"{fs.mount}.* has not answered", pool.run("why", clusters["input"]).stdout)
    pool.run("rm", doomed)
    until(lambda: not queue(pool, doomed), "the removed job to leave")

    if illness == "handler":
        restart(pool, "scheduler")
        run_healthy_job(pool)
        eventually(lambda: stuck_paths(pool, clusters["input"]), "the hang to be found again")
    assert str(HELD) not in {ad["JobStatus"] for ad in queue(pool)}

    fs.recover()
    assert_all_succeed(pool, clusters.values())
    assert Path("copy.4").read_text() == (fs.backing / "here.4").read_text() == "data\n"
    assert (fs.backing / "out.4").read_text() == "data"
    await_whole_log(fs.backing / "job.log", JOBS)
    until(
        lambda: "009" in events(fs.backing / "doomed.log").get(f"{doomed:03}.000", ()), "the removal's entry"
    )


@pytest.mark.parametrize(("illness", "is_linked"), [("handler", False), ("stopped", True)])
def test_in_place(pool, fs, illness, is_linked):
    os.symlink(fs.mount, "data")
    top = Path("data").absolute() if is_linked else fs.mount
    ILLNESSES[illness](fs)
    common = f"executable = /bin/cat\n{IN_PLACE}"
    logged = pool.submit(f"{common}\nlog = {top}/job.log\nqueue {JOBS}")
    places = [
        f"output = {top}/out.$(Process)",
        f"input = {top}/in\noutput = copy.$(Process)",
        f"initialdir = {top}\ninput = in\noutput = here.$(Process)\nlog = here.log",
    ]
    clusters = [pool.submit(f"{common}\n{line}\nqueue {JOBS}") for line in places]
    sweep = pool.submit(f"{common}\n{places[0]}\nqueue 1000")
    run_healthy_job(pool)
    assert_all_succeed(pool, [logged])
    for cluster in clusters:
        paths = eventually(lambda cluster=cluster: stuck_paths(pool, cluster), "the path to be named")
        assert len(paths) == JOBS and all(path.startswith(str(top)) for path in paths)
    assert re.search(f"{top}.* has not answered", pool.run("why", clusters[1]).stdout)
    pool.run("rm", f"{clusters[0]}.0", sweep)
    until(lambda: len(queue(pool, clusters[0])) == JOBS - 1, "the removed job to leave")

    fs.recover()
    assert_all_succeed(pool, clusters[1:])
    assert [ad["JobStatus"] for ad in pool.settle(clusters[0])] == [3] + [4] * (JOBS - 1)
    assert Path("copy.4").read_text() == (fs.backing / "here.4").read_text() == "data\n"
    await_whole_log(fs.backing / "job.log", JOBS)


def test_a_write_that_outlives_its_lane_is_not_repeated_and_a_link_wedges_nothing(pool, fs):
    os.symlink(fs.mount, "data")
    fs.stall(only_data=True)
    logged = pool.submit(f"executable = /bin/true\nlog = data/job.log\nqueue {JOBS}")
    until(lambda: "write /job.log" in fs.stalled_calls(), "the write to hang")
    assert_all_succeed(pool, [logged])
    waiting = pool.submit("executable = /bin/true\nlog = data/job.log\nhold = true\nqueue")

    def kill_lanes():
        for lane in pool.process("courier").children():
            with suppress(psutil.Error):
                lane.kill()

    for mishap in (lambda: restart(pool, "courier"), kill_lanes):
        mishap()
        run_healthy_job(pool)
        named = eventually(lambda: stuck_paths(pool, waiting), "the hang to be found again")
        assert named == [str(Path("data/job.log").absolute())]
    assert fs.stalled_calls() == ["write /job.log"]

    fs.stall()
    sweep = pool.submit(f"executable = /bin/true\noutput = data/$(Process)\n{TRANSFER}\nqueue 1000")
    run_healthy_job(pool)
    assert all("/data/" in path for path in eventually(lambda: stuck_paths(pool, sweep), "the link's name"))
    pool.run("rm", sweep, waiting)
    fs.recover()
    until(lambda: events(fs.backing / "job.log").get(f"{waiting:03}.000") == ["000", "009"], "the last entry")
    assert list(events(fs.backing / "job.log").values())[:JOBS] == [["000", "001", "005"]] * JOBS


def start_reader(pool, fs, name, more=""):
    """A job that survives SIGKILL, once the mount's data has stalled."""
    write(fs.backing / name, "data")
    text = f"executable = /bin/cat\narguments = {fs.mount}/{name}\n{IN_PLACE}\n{more}\nqueue"
    cluster = pool.submit(text)
    until(lambda: f"read /{name}" in fs.stalled_calls(), "the read to hang")
    return cluster


def test_jobs_that_cannot_die_can_be_removed_and_why_does_not_hang_on_stderr(pool, fs):
    failed = pool.finish(f"executable = /bin/ls\narguments = /none\nerror = {fs.mount}/err\nqueue")
    fs.stall(only_data=True)
    gentle = start_reader(pool, fs, "a", "job_max_vacate_time = 1")
    forced = start_reader(pool, fs, "b")
    pool.run("rm", gentle, forced)
    pool.run("rm", "-forcex", forced, check=False)  # It may have left by itself.
    assert not queue(pool, forced)
    assert "its file system does not answer" in pool.run("why", failed["ClusterId"]).stdout
    until(lambda: not queue(pool), "the removed job to leave")


def test_results_wait_for_a_mount_that_hangs_while_their_jobs_run(pool, fs, tmp_path):
    script("wait.sh", f"touch {tmp_path}/began.$1; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo $1")
    text = f"executable = wait.sh\narguments = $(Process)\noutput = {fs.mount}/out.$(Process)\n{TRANSFER}"
    cluster = pool.submit(f"{text}\nqueue 4")
    until(lambda: len(list(Path().glob("began.*"))) == 4, "the jobs to begin")
    fs.stall(only_data=True)
    write("go")
    run_healthy_job(pool)
    eventually(lambda: stuck_paths(pool, cluster), "the outputs to be named")
    pool.run("rm", f"{cluster}.3")
    assert len(queue(pool, cluster)) == 3
    fs.recover()
    ads = pool.settle(cluster)
    assert [(ad["JobStatus"], ad["NumJobStarts"]) for ad in ads] == [(4, 1)] * 3 + [(3, 1)]
    assert [(fs.backing / f"out.{proc}").read_text() for proc in range(3)] == ["0\n", "1\n", "2\n"]


def test_a_slow_server_does_not_stop_a_job_for_ever(pool, fs):
    fs.slow_down()
    ad = pool.finish(f"executable = /bin/cat\ninput = {fs.mount}/in\noutput = copy\n{TRANSFER}\nqueue")
    assert (ad["ExitCode"], Path("copy").read_text()) == (0, "data\n")


def test_without_locks_everything_simply_works(pool, fs):
    fs.refuse_locks()
    common = f"executable = /bin/cat\ninitialdir = {fs.mount}\ninput = in\noutput = out.$(Cluster)"
    clusters = [pool.submit(f"{common}\n{way}\nqueue") for way in (TRANSFER, IN_PLACE)]
    assert_all_succeed(pool, clusters)
    assert [(fs.backing / f"out.{cluster}").read_text() for cluster in clusters] == ["data\n"] * 2
    await_whole_log(fs.backing / "job.log", 2)


def test_many_logs_cost_few_threads_and_run_and_down_return(own_pool, tmp_path):
    jobs = 600
    with sick_file_system(tmp_path) as fs:
        fs.stall(only_data=True)
        start_reader(own_pool, fs, "in")
        fs.stall()
        own_pool.submit(f"executable = /bin/true\nlog = {fs.mount}/$(Process).log\nhold = true\nqueue {jobs}")
        run_healthy_job(own_pool)
        assert 0 < max(lane.num_threads() for lane in own_pool.process("courier").children()) < jobs * 0.9
        write("job.sub", f"executable = /bin/true\nlog = {fs.mount}/run.log\nqueue")
        assert "does not answer" in own_pool.run("run", "job.sub").stderr
        own_pool.run("down")
        own_pool.run("up")
        run_healthy_job(own_pool)
        fs.recover()
        logs = [fs.backing / f"{proc}.log" for proc in range(jobs)]
        eventually(lambda: all(map(events, logs)), "every log")
        assert {tuple(*events(log).values()) for log in logs} == {("000",)}


def test_with_many_users(net):
    with ExitStack() as stack:
        names = [stack.enter_context(account()) for _ in range(2)]
        stack.callback(net.stop)
        fs = stack.enter_context(sick_file_system(net.folder))
        net.start_server("--multi-user")
        net.start_worker("near")
        owner, other = (Person(name, net) for name in names)
        write(fs.backing / "in", "data\n")
        fs.stall()
        text = f"executable = /bin/cat\n{TRANSFER}\noutput = out.$(Cluster)\n"
        waiting = owner.submit(f"{text}input = {fs.mount}/in\nlog = {fs.mount}/job.log\nqueue {JOBS}")
        assert_all_succeed(net.server, [person.submit(f"{text}queue") for person in (owner, other)])
        eventually(lambda: stuck_paths(net.server, waiting), "the path to be named")
        fs.recover()
        assert_all_succeed(net.server, [waiting])
        until(lambda: [n[-1] for n in events(fs.backing / "job.log").values()] == ["005"] * JOBS, "the log")
