"""The submit files and commands of tools that are not installed here, read as strictly as they read them."""

import re
from pathlib import Path

import pytest

from tests.support.pools import script, until, write


def wait_for(pool, cluster, queued):
    until(lambda: {s: n for s, n in pool.client.progress([cluster]).queued.items() if n} == queued, queued)


def nextflow_submit(call, body, *directives):
    """Nextflow reads stdout and stderr as one, and takes the first word for the job's id."""
    script(".command.run", body)
    lines = ["universe = vanilla", "executable = .command.run", "log = .command.log", "getenv = true"]
    write(".command.condor", "\n".join([*lines, *directives, "queue", ""]))
    said = call("condor_submit --terse .command.condor 2>&1")
    job = re.split("[ -]", said)[0]
    assert re.fullmatch(r"\d+\.0", job), said
    return job, said.splitlines()[1:]


def nextflow_states(call):
    lines = call("condor_q -nobatch 2>&1").splitlines()
    (header,) = [number for number, line in enumerate(lines) if line.startswith(" ID ")]
    return {row.split()[0]: row.split()[5] for row in lines[header + 1 : lines.index("", header)]}


def test_nextflow_submits_watches_and_kills(pool, call):
    running, warnings = nextflow_submit(
        call,
        "echo $KUNTUR_HOME $OMP_NUM_THREADS > seen; mv seen .command.begin; exec sleep 600",
        *("request_cpus = 2", "machine_count = 1", "request_memory = 512 MB", "request_disk = 100 MB"),
        "periodic_remove = (RemoteWallClockTime - CumulativeSuspensionTime) > 3600",
    )
    assert warnings == []
    until(Path(".command.begin").exists, "the task to begin in its folder")
    assert Path(".command.begin").read_text() == f"{pool.home} 2\n"
    too_large, warnings = nextflow_submit(call, "true", "request_cpus = 999", "machine_count = 1")
    assert "999 CPUs" in warnings[0]

    assert nextflow_states(call) == {running: "R", too_large: "I"}
    call(f"condor_rm {running} {too_large}")
    until(lambda: nextflow_states(call) == {}, "an empty table")


@pytest.mark.lab
def test_nextflows_time_limit_ends_a_running_task(pool, call):
    limit = "periodic_remove = (RemoteWallClockTime - CumulativeSuspensionTime) > 1"
    job, _ = nextflow_submit(call, "exec sleep 600", limit)
    (ad,) = pool.settle(int(float(job)))
    assert "PeriodicRemove" in ad["RemoveReason"]


LAW_ATTRIBUTES = "ClusterId ProcId JobStatus ExitCode ExitStatus HoldReason RemoveReason MemoryUsage"
LAW_FILE = """
universe = vanilla
executable = wrapper.sh
log = log$(law_job_postfix).txt
output = stdout$(law_job_postfix).txt
should_transfer_files = YES
transfer_input_files = wrapper.sh,input.txt
transfer_output_files = stdall$(law_job_postfix).txt
when_to_transfer_output = ON_EXIT
transfer_output_remaps = "stdall$(law_job_postfix).txt = logs/all$(law_job_postfix).txt ; stdout$(law_job_postfix).txt = logs/out$(law_job_postfix).txt"
notification = Never
environment = "LAW_HTCONDOR_JOB_CLUSTER=$(Cluster) LAW_HTCONDOR_JOB_PROCESS=$(Process)"
queue law_job_postfix, arguments from (
    _0To1, _0To1 stdall$(law_job_postfix).txt
    _1To2, _1To2 stdall$(law_job_postfix).txt
    _2To3, _2To3 stdall$(law_job_postfix).txt
)
"""  # noqa: E501


def law_submit(call, files):
    found = re.findall(r"(?m)^(\d+) job\(s\) submitted to cluster (\d+)\.$", call(f"condor_submit {files}"))
    return [f"{cluster}.{proc}" for count, cluster in found for proc in range(int(count))]


def law_query(call, jobs):
    """Asks the queue, and then the history for the rest. A job in neither has failed."""
    ads = {}
    for command, host in (("condor_q", "RemoteHost"), ("condor_history", "LastRemoteHost")):
        if rest := [job for job in jobs if job not in ads]:
            said = call(f"{command} {' '.join(rest)} -af:lng {LAW_ATTRIBUTES} {host} -limit {len(rest)}")
            for block in filter(None, said.strip().split("\n\n")):
                ad = dict(line.split(" = ", 1) for line in block.split("\n"))
                assert list(ad) == [*LAW_ATTRIBUTES.split(), host]
                ads[f"{ad['ClusterId']}.{ad['ProcId']}"] = ad
    return [ads[job] for job in jobs]


def test_law_submits_a_group_and_follows_it_into_the_history(pool, call):
    assert re.match(r"\$CondorVersion: \d+\.\d+\.\d+ .+\n", call("condor_version"))
    script(
        "wrapper.sh",
        """
        echo $(cat input.txt) $LAW_HTCONDOR_JOB_CLUSTER.$LAW_HTCONDOR_JOB_PROCESS | tee $2
        case $1 in _1To2) exit 60;; _2To3) exec sleep 600;; esac
        """,
    )
    write("input.txt", "branch")
    write("job.jdl", LAW_FILE)
    Path("logs").mkdir()
    jobs = law_submit(call, "job.jdl")
    wait_for(pool, cluster := int(float(jobs[0])), {2: 1})

    ads = law_query(call, jobs)
    assert [(ad["JobStatus"], ad["ExitCode"]) for ad in ads] == [("4", "0"), ("4", "60"), ("2", "undefined")]
    assert {ad[reason] for ad in ads for reason in ("HoldReason", "RemoveReason")} == {"undefined"}
    assert all("@" in ad.get("RemoteHost", ad.get("LastRemoteHost")) for ad in ads)
    assert (
        Path("logs/all_1To2.txt").read_text()
        == Path("logs/out_1To2.txt").read_text()
        == f"branch {jobs[1]}\n"
    )

    call(f"condor_rm {jobs[2]}")
    wait_for(pool, cluster, {})
    (removed,) = law_query(call, jobs[2:])
    assert (removed["JobStatus"], "condor_rm" in removed["RemoveReason"]) == ("3", True)


@pytest.mark.lab
def test_law_submits_several_files_that_each_queue_twice(pool, call):
    for name in "ab":
        queues = "".join(f"arguments = {name}{number}\nqueue\n" for number in (1, 2))
        write(f"{name}.jdl", f"universe = vanilla\nexecutable = /bin/touch\nnotification = Never\n{queues}")
    jobs = law_submit(call, "a.jdl b.jdl")
    for job in jobs:
        wait_for(pool, int(float(job)), {})
    assert [ad["JobStatus"] for ad in law_query(call, jobs)] == ["4"] * 4
    assert sorted(path.name for path in Path().glob("[ab][12]")) == ["a1", "a2", "b1", "b2"]


def galaxy_submit(call, name, body):
    stem = Path(f"galaxy_{name}").absolute()
    script(f"{stem}.sh", body)
    lines = ["universe = vanilla", "getenv = true", "notification = NEVER", f"executable = {stem}.sh"]
    lines += [f"output = {stem}.o", f"error = {stem}.e", f"log = {stem}.condor.log", "queue"]
    write(f"{stem}.condor.desc", "\n".join(lines))
    return re.search(r"submitted to cluster (\d+)\.", call(f"condor_submit {stem}.condor.desc"))[1]


def galaxy_events(name, cluster):
    log = Path(f"galaxy_{name}.condor.log").read_text()
    return [code for code in ("001", "004", "005", "007", "009") if f"{code} ({cluster:0>3}." in log]


def test_galaxy_reads_the_fate_of_its_jobs_in_their_logs(call):
    quick, slow = galaxy_submit(call, "quick", "echo done"), galaxy_submit(call, "slow", "exec sleep 600")
    until(lambda: galaxy_events("quick", quick) == ["001", "005"], "the first to terminate")
    assert Path("galaxy_quick.o").read_text() == "done\n"
    until(lambda: galaxy_events("slow", slow) == ["001"], "the second to execute")
    call(f"condor_rm {slow}")
    until(lambda: galaxy_events("slow", slow) == ["001", "004", "009"], "the second to be aborted")
