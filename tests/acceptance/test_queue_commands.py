"""Looking at the queue and the pool, and acting on jobs."""

import re

HELD = "executable = /bin/true\nhold = true\n"


def test_q_formats_for_scripts(condor):
    cluster = condor.submit(HELD + '+Sample = "s$(Process)"\n+Size = $(Process) * 10\nqueue 3')

    assert condor.rows("condor_q", cluster, "-af:j", "Sample", "Size + 1", "Absent") == [
        [f"{cluster}.{proc}", f"s{proc}", str(proc * 10 + 1), "undefined"] for proc in range(3)
    ]
    constraint = f'ClusterId == {cluster} && (Size > 15 || Sample == "S0")'
    assert condor.rows("condor_q", "-constraint", constraint, "-af", "ProcId") == [["0"], ["2"]]
    formatted = condor.run("condor_q", f"{cluster}.1", "-format", "%s:", "Sample", "-format", "%d\n", "Size")
    assert formatted.stdout == "s1:10\n"
    long = set(condor.run("condor_q", f"{cluster}.1", "-long").stdout.splitlines())
    assert {f"ClusterId = {cluster}", "ProcId = 1", 'Sample = "s1"', "JobStatus = 5"} <= long
    assert condor.ads("condor_q", f"{cluster}.2", "-attributes", "ProcId,Sample") == [
        {"ProcId": 2, "Sample": "s2"}
    ]


def test_q_tables_that_scripts_scrape(condor):
    cluster = condor.submit(HELD + "batch_name = survey\nqueue 2")

    assert any("survey" in row and f"{cluster}.0-1" in row for row in condor.rows("condor_q", cluster))
    rows = condor.rows("condor_q", cluster, "-nobatch")
    assert ["ID", "OWNER", "SUBMITTED", "RUN_TIME", "ST", "PRI", "SIZE", "CMD"] in rows
    assert [(row[0], row[5]) for row in rows if row[0].startswith(f"{cluster}.")] == [
        (f"{cluster}.0", "H"),
        (f"{cluster}.1", "H"),
    ]
    totals = "2 jobs; 0 completed, 0 removed, 0 idle, 0 running, 2 held, 0 suspended"
    assert totals in condor.run("condor_q", cluster).stdout


def test_hold_and_release_a_running_job(condor):
    condor.script("work.sh", 'echo run >> "$HERE/runs"; await go')
    cluster = condor.submit("executable = work.sh\nqueue")
    condor.wait_file("runs")
    condor.wait_events(1)

    condor.run("condor_hold", "-reason", "disk is full", cluster)
    assert "disk is full" in condor.wait_events(12)[0].text
    ad = condor.ad(cluster)
    assert (ad["JobStatus"], ad["HoldReasonCode"]) == (5, 1)
    assert "disk is full" in ad["HoldReason"]

    condor.run("condor_release", cluster)
    condor.until(lambda: condor.read("runs") == "run\nrun\n", "a second start")
    condor.write("go")
    assert condor.finish(cluster)[0]["ExitCode"] == 0
    assert condor.story(0, 1, 5, 12, 13) == [0, 1, 12, 13, 1, 5]


def test_rm_stops_one_proc_and_spares_the_other(condor):
    condor.script(
        "work.sh",
        """
        proc=$1
        trap 'touch "$HERE/term.$proc"; exit 1' TERM
        touch "$HERE/up.$proc"
        await go
    """,
    )
    cluster = condor.submit("executable = work.sh\narguments = $(Process)\nqueue 2")
    condor.wait_file("up.0")
    condor.wait_file("up.1")

    condor.run("condor_rm", f"{cluster}.0")
    condor.wait_file("term.0")
    condor.write("go")

    assert [ad["JobStatus"] for ad in condor.finish(cluster, 2)] == [3, 4]
    assert [event.proc for event in condor.events(9)] == [0]
    assert not condor.exists("term.1")


def test_acting_on_a_job_that_is_gone_fails(condor):
    cluster = condor.submit(HELD + "queue")
    condor.run("condor_rm", cluster)
    condor.finish(cluster)

    for command in ("condor_rm", "condor_hold", "condor_release"):
        assert condor.run(command, f"{cluster}.0", check=False).returncode == 1, command
    assert condor.run("condor_q", cluster, "-af", "JobStatus").stdout == ""


def test_qedit_rescues_a_job_that_asks_for_too_much(condor):
    cluster = condor.submit("executable = /bin/true\nrequest_memory = 900TB\nqueue")
    condor.finish(condor.submit("executable = /bin/true\nlog = other.log\nqueue"))
    assert condor.ad(cluster)["JobStatus"] == 1
    assert "RequestMemory" in condor.run("condor_q", "-better-analyze", cluster).stdout

    condor.run("condor_qedit", cluster, "Note", '"was too big"')
    condor.run("condor_qedit", cluster, "RequestMemory", 64)

    (ad,) = condor.finish(cluster)
    assert (ad["ExitCode"], ad["RequestMemory"], ad["Note"]) == (0, 64, "was too big")


def test_prio_orders_a_users_jobs(condor):
    condor.script("work.sh", 'echo "$1" >> "$HERE/order"')
    cluster = condor.submit("""
        executable         = work.sh
        arguments          = $(Process)
        concurrency_limits = acceptance_license:2
        hold               = true
        queue 3
    """)
    condor.run("condor_prio", "-p", 10, f"{cluster}.2")
    condor.run("condor_prio", "+5", f"{cluster}.1")
    assert condor.rows("condor_q", cluster, "-af", "JobPrio") == [["0"], ["5"], ["10"]]

    condor.run("condor_release", cluster)
    condor.finish(cluster, 3)
    assert condor.read("order").split() == ["2", "1", "0"]


def test_history_finds_the_failures_of_a_sweep(condor):
    condor.script("work.sh", '[ "$1" = crash ] && kill -KILL $$; exit "$1"')
    cluster = condor.submit("executable = work.sh\narguments = $(how)\nqueue how in (0, 7, crash)")
    ads = condor.finish(cluster, 3)

    failed = f"ClusterId == {cluster} && (ExitBySignal || ExitCode != 0)"
    assert sorted(condor.rows("condor_history", "-constraint", failed, "-af", "Args")) == [["7"], ["crash"]]
    assert len(condor.rows("condor_history", cluster, "-limit", 2, "-af", "ProcId")) == 2
    assert "ExitCode = 7" in condor.run("condor_history", f"{cluster}.1", "-long").stdout.splitlines()
    assert (ads[2]["ExitBySignal"], ads[2]["ExitSignal"]) == (True, 9)
    assert any("(0) Abnormal termination (signal 9)" in event.text for event in condor.events(5))
    for ad in ads:
        assert ad["QDate"] <= ad["JobStartDate"] <= ad["CompletionDate"]
        assert ad["RemoteWallClockTime"] >= 0


def test_wait_for_one_job_for_all_and_with_a_timeout(condor):
    condor.script("work.sh", 'await "go.$1"')
    cluster = condor.submit("executable = work.sh\narguments = $(Process)\nqueue 2")
    condor.write("go.0")

    condor.run("condor_wait", "-wait", 60, "job.log", f"{cluster}.0")
    condor.run("condor_wait", "-wait", 60, "-num", 1, "job.log")
    assert condor.run("condor_wait", "-wait", 1, "job.log", check=False).returncode == 1
    condor.run("condor_rm", f"{cluster}.1")
    condor.run("condor_wait", "-wait", 60, "job.log")


def test_status_shows_the_slot_of_a_running_job(condor):
    machines = condor.ads("condor_status")
    assert sum({ad["Machine"]: ad["TotalCpus"] for ad in machines}.values()) >= 4
    assert all(ad["OpSys"] == "LINUX" and ad["TotalMemory"] > 0 for ad in machines)

    condor.script("work.sh", "await go")
    cluster = condor.submit("executable = work.sh\nrequest_cpus = 2\nqueue")
    condor.wait_events(1)
    condor.wait_status(cluster, "running")
    slot = condor.ad(cluster)["RemoteHost"]
    query = ("condor_status", "-constraint", f'JobId == "{cluster}.0"', "-af", "Name", "State", "Cpus")
    condor.until(lambda: condor.rows(*query) == [[slot, "Claimed", "2"]], "the claimed slot")


def test_version(condor):
    version, platform = condor.run("condor_version").stdout.splitlines()[:2]

    assert re.fullmatch(r"\$CondorVersion: \d+\.\d+\.\d+ .*\$", version)
    assert re.fullmatch(r"\$CondorPlatform: .+ \$", platform)


def test_fetchlog(condor):
    (name,) = condor.until(lambda: condor.rows("condor_status", "-master", "-af", "Name"), "a master")[0]

    assert condor.run("condor_fetchlog", name, "SCHEDD").stdout.strip()
    assert condor.run("condor_fetchlog", name, "NO_SUCH_DAEMON", check=False).returncode != 0
