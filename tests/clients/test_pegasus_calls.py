"""Pegasus plans a DAG with -no_submit, edits the result, and runs the DAG under a wrapper of its own."""

import json
import re
from pathlib import Path

import pytest

from tests.support.pools import script, until, write

pytestmark = pytest.mark.lab

LABELS = ['+pegasus_wf_uuid="u-1"', '+pegasus_root_wf_uuid="u-1"', "+pegasus_job_class=11"]
NODE = """
stream_error  = false
stream_output = false
environment = "CONDOR_JOBID=$(cluster).$(process) PEGASUS_DAG_JOB_ID={name}"
executable = {name}.sh
log = flow-0.log
notification = NEVER
output = {name}.out
periodic_release = False
periodic_remove = (JobStatus == 5) && ((CurrentTime - EnteredCurrentStatus) > 1800)
priority = 800
submit_event_user_notes = pool:local
universe = {universe}
+pegasus_wf_uuid = "u-1"
+pegasus_root_wf_uuid = "u-1"
queue
"""
DAG = """
MAXJOBS stagein 10
JOB stage_in stage_in.sub
SCRIPT POST stage_in exitcode.sh $RETURN
PRIORITY stage_in 800
CATEGORY stage_in stagein
JOB work_ID01 work_ID01.sub
SCRIPT POST work_ID01 exitcode.sh $RETURN
RETRY work_ID01 1
VARS work_ID01 +DAGNodeRetry="$(RETRY)"
PARENT stage_in CHILD work_ID01
"""
WRAPPER = """
condor_config_val DAGMAN_COPY_TO_SPOOL
echo "$CONDOR_ID $_CONDOR_DAGMAN_LOG $ADDED" > wrapper.saw
condor_dagman "$@" &
trap "kill -USR1 $!; wait $!" USR1
wait $!
"""
STARTED = r"\*\* condor_scheduniv_exec\.([0-9.]+) \(CONDOR_DAGMAN\) STARTING UP"
# What pegasus-monitord and pegasus-status look for in .dagman.out.
LINES = [
    STARTED,
    r"\*\* PID = \d+$",
    r"\*\* \$CondorVersion: \d+\.\d+\.\d+",
    r"Parsing \S*flow-0.dag \.\.\.$",
    r"Submitting HTCondor Node stage_in job",
    *(
        rf"Event: ULOG_{event} for HTCondor Node work_ID01 \(\d+\.0"
        for event in ("SUBMIT", "EXECUTE", "JOB_TERMINATED")
    ),
    r"\d\d Node work_ID01 job proc \([0-9.]+\) failed with status 1\.$",
    r"\d\d Running POST script of Node work_ID01\.\.\.",
    r"\d\d POST Script of [nN]ode work_ID01 failed with status 1\.?$",
    r"Retrying node work_ID01 \(retry #1 of 1\)",
    r"\d\d Node work_ID01 job proc \([0-9.]+\) completed successfully\.$",
    r"\d\d POST Script of [nN]ode work_ID01 completed successfully\.$",
    r"^\S+ \S+ DAG status: 0 ",
    r"^\S+ \S+ Of 2 nodes total:",
    r"^\d\d/\d\d/\d\d \d\d:\d\d:\d\d +2( +0){6}",
    r"\(condor_DAGMAN\)[\w\s]+EXITING WITH STATUS 0$",
]


def plan_and_run(call, work):
    for name, universe, body in (("stage_in", "local", "true"), ("work_ID01", "vanilla", work)):
        script(f"{name}.sh", body)
        write(f"{name}.sub", NODE.format(name=name, universe=universe))
    script("exitcode.sh", "exit $1")
    write("flow-0.dag", DAG)
    wrapper = script("pegasus-dagman", WRAPPER).absolute()
    appended = " ".join(f"-append '{line}'" for line in (f"executable={wrapper}", *LABELS))
    call(f"condor_submit_dag -no_submit -MaxPost 20 -MaxIdle 9 {appended} flow-0.dag")

    # The planner writes the last environment line again, with additions, over the queue statement.
    description = Path("flow-0.dag.condor.sub")
    lines = description.read_text().split("\nqueue")[0].splitlines()
    *_, environment = ['environment=""', *(line for line in lines if line.startswith("environment"))]
    description.write_text("\n".join([*lines, environment.removesuffix('"') + ' ADDED=yes "', "queue"]))
    return call(f"condor_submit -terse {description}").split("-")[0].strip()


def queued(call):
    return json.loads(call("""condor_q -constraint 'pegasus_root_wf_uuid == "u-1"' -json""") or "[]")


def test_a_workflow_runs_under_the_wrapper_and_leaves_the_lines_that_are_monitored(pool, call):
    job = plan_and_run(call, 'grep -qx "DAGNodeRetry = 1" "$_CONDOR_JOB_AD"')
    (ad,) = pool.settle(int(float(job)))
    assert ad["ExitCode"] == 0
    assert Path("wrapper.saw").read_text() == f"{job} flow-0.dag.dagman.out yes\n"
    out = Path("flow-0.dag.dagman.out").read_text()
    assert [line for line in LINES if not re.search(line, out, re.MULTILINE)] == []


def test_a_workflow_is_listed_and_is_removed_by_the_id_in_its_log(call):
    plan_and_run(call, "touch began; exec sleep 600")
    until(Path("began").exists, "the second node to begin")
    jobs = queued(call)
    assert [(job["JobStatus"], job["pegasus_wf_uuid"]) for job in jobs] == [(2, "u-1")] * 2
    assert all(Path(job["UserLog"]).name.startswith("flow-0.") for job in jobs)

    call(f"condor_rm {re.search(STARTED, Path('flow-0.dag.dagman.out').read_text())[1]}")
    until(lambda: not queued(call), "the workflow and its nodes to leave")
