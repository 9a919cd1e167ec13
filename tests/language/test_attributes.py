"""Attributes that the conformance files leave out. Expectations are HTCondor 25.7.2's unless noted."""

import socket

import pytest

from kuntur.classad import engine
from tests.language.submitting import build, echo

PLATFORM = 'requirements = Arch != "" && OpSys != ""\n'
SPACE = "(TARGET.Disk >= RequestDisk) && (TARGET.Memory >= RequestMemory)"
SHARED = "(TARGET.FileSystemDomain == MY.FileSystemDomain)"
EITHER = f"({SHARED} || (TARGET.HasFileTransfer))"
ON_EXCESS = "REQUIREMENTS (VacateReasonCode==21 || VacateReasonCode == 34) && VacateReasonSubCode == 102\x1e"


def test_defaults(tmp_path):
    (tmp_path / "run").write_text("#!/bin/sh\n" + "#" * 3000)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/big").write_bytes(bytes(2 << 20))

    built = build(tmp_path, "executable = run\ntransfer_input_files = data/\nqueue")

    expected = {
        "Cmd": f"{tmp_path}/run",
        "RequestCpus": 1,
        "RequestMemory": 128,
        "ExecutableSize": 3,
        "ImageSize": 3,
        "DiskUsage": 2051,
        "TransferInputSizeMB": 3,
        "TransferIn": False,
        "ShouldTransferFiles": "IF_NEEDED",
        "WhenToTransferOutput": "ON_EXIT",
        "JobLeaseDuration": 2400,
        "FileSystemDomain": socket.gethostname(),
    }
    assert {name: built.values(name)[0] for name in expected} == expected
    assert engine.evaluate_attribute("requestdisk", engine.TextScope(built.ads[0])) == 1 << 20
    assert built.warnings == []


@pytest.mark.parametrize(
    ("lines", "clauses"),
    [
        ("", f"{SPACE} && {EITHER}"),
        ("universe = scheduler", SPACE),
        ("should_transfer_files = NO", f"{SPACE} && {SHARED}"),
        ("when_to_transfer_output = on_exit_or_evict", f"{SPACE} && (TARGET.HasFileTransfer)"),
        ("+RequestCpus = 2", f"{SPACE} && (TARGET.Cpus >= RequestCpus) && {EITHER}"),
        ("request_memory = undefined\nrequest_disk = 0\nrequest_gpus = 0", EITHER),
        ('request_site = "a.*"', f"{SPACE} && regexp(Requestsite,TARGET.site) && {EITHER}"),
        (
            "request_gpus = 1\ngpus_minimum_memory = 2G",
            f"{SPACE} && (countMatches(MY.RequireGPUs,TARGET.AvailableGPUs) >= RequestGPUs) && {EITHER}",
        ),
        ("container_image = a.sif", f"TARGET.HasContainer && TARGET.HasSIF && {SPACE} && {EITHER}"),
        (
            "should_transfer_files = YES\ntransfer_input_files = https://example.org/a",
            f"{SPACE} && (TARGET.HasFileTransfer && "
            'stringListIMember("https",TARGET.HasFileTransferPluginMethods))',
        ),
    ],
)
def test_requirements(tmp_path, lines, clauses):
    (ad,) = echo(tmp_path, PLATFORM + lines).ads
    assert ad["Requirements"] == f'(Arch != "" && OpSys != "") && {clauses}'


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("shell = echo $HOME | cat", {"Cmd": "/bin/sh", "Arguments": "-c echo' '$HOME' '|' 'cat"}),
        ("executable = there\ntransfer_executable = False", {"Cmd": "there", "TransferExecutable": False}),
        (
            'JobBatchName = "b"\nWhenToTransferOutput = ON_SUCCESS',
            {"JobBatchName": "b", "WhenToTransferOutput": "ON_SUCCESS"},
        ),
        ("out = x\nstdout = $(out)\nerr = y", {"Out": "x", "Err": "/dev/null"}),
        (
            '+jobprio = 3\n+Dir = "C:\\new\\"\n-Gone =',
            {"JobPrio": 3, "Dir": "C:\\new\\", "Gone": engine.UNDEFINED},
        ),
        (
            "kill_sig = 2\nnice_user = true\naccounting_group_user = rosa",
            {"KillSig": "SIGINT", "AccountingGroup": "nice-user.rosa"},
        ),
        ("request_gpus = 1\ngpus_minimum_runtime = 11.2", {"GPUsMinRuntime": 11020}),
        ("universe = docker\ndocker_image = debian\nexecutable =", {"Cmd": "", "WantDocker": True}),
        (
            "request_memory = 1G, 2G",
            {"RequestMemory": 1024, "TransformBody_RequestMemory": f"{ON_EXCESS}SET RequestMemory 2048"},
        ),
        (
            "request_memory = 1G\nretry_request_memory_increase = 1G\nretry_request_memory_max = 4G",
            {"MaxRequestMemory": 4096, "TransformOnEvict": "RequestMemory"},
        ),
        # What Toil, Parsl and Nextflow write.
        ("request_memory = 1048576.0KB\nrequest_disk = 2.5 KB", {"RequestMemory": 1024, "RequestDisk": 3}),
        (
            "requirements =\n+projectname =\nleave_in_queue = TRUE",
            {"ProjectName": engine.UNDEFINED, "LeaveJobInQueue": True},
        ),
        ("machine_count = 4\nrequest_memory = 2 GB", {"MaxHosts": 1, "RequestMemory": 2048}),
    ],
)
def test_commands(tmp_path, lines, expected):
    built = echo(tmp_path, lines)
    assert {name: built.values(name)[0] for name in expected} == expected


def test_what_dask_writes(tmp_path):
    built = build(
        tmp_path,
        """#!/usr/bin/env condor_submit
        MY.DaskWorkerMemory = 2000000000
        MY.JobId = "$(ClusterId).$(ProcId)"
        RequestMemory = floor(MY.DaskWorkerMemory / 1048576)
        Output = worker-$F(MY.JobId).out
        Stream_Output = True
        Environment = "JOB_ID=$F(MY.JobId)"
        Arguments = "-c 'python -m worker --name ""w"" '"
        Executable = /bin/sh
        Queue 2
        """,
    )

    assert built.values("Out") == ["worker-1.0.out", "worker-1.1.out"]
    assert built.values("Environment") == ["JOB_ID=1.0", "JOB_ID=1.1"]
    assert engine.evaluate_attribute("requestmemory", engine.TextScope(built.ads[1])) == 1907
    assert built.warnings == []


@pytest.mark.parametrize(
    ("getenv", "expected"),
    [("true", "A=own AB=2 PATH=/p"), ("a*, !AB", "A=own"), ("!A*", "A=own PATH=/p"), ("False", "A=own")],
)
def test_getenv(tmp_path, getenv, expected):
    environ = {"A": "1", "AB": "2", "PATH": "/p", "PS1": "\x01prompt\x02", "FUNCTION": "() {\n}"}
    built = echo(tmp_path, f"getenv = {getenv}\nenvironment = A=own", environ=environ)
    assert built.values("Environment") == [expected]


def test_full_paths_start_at_initialdir(tmp_path):
    for name in ("d0", "d1"):
        (tmp_path / name).mkdir()
    built = echo(tmp_path, "initialdir = d$(Process)\nf = in\narguments = $Ff(f)\nqueue 2")
    assert built.values("Args") == [f"{tmp_path}/d0/in", f"{tmp_path}/d1/in"]
